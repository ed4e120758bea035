//! Takes the one disk out of any compressions and archives around it.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek, Write};

use hostler_model::disk::{self, Packing};
use hostler_model::problem::quote;
use hostler_model::value::ByteSize;

use crate::member::{check_name, is_disk};
use crate::refused;

/// A compressed disk in a compressed tar has three.
const MOST_LAYERS: usize = 3;
const BUFFER: usize = 256 << 10;
/// xz's highest preset needs 65 MiB, and zstd's longest window that is in common use 128 MiB.
const DECODER_MEMORY: u64 = 256 << 20;

/// Writes the disk in `file` to `output`, and fails as soon as that is sure not to fit in `size`.
pub fn unpack(mut file: impl Read + Seek, output: &mut dyn Write, size: ByteSize) -> io::Result<()> {
    let mut unpacker = Unpacker { output, size, disk: None };
    let (head, _) = with_head(&mut file)?;
    file.rewind()?;
    let mut file = BufReader::with_capacity(BUFFER, file);
    match Packing::of(&head) {
        // A zip has its list of members at its end.
        Some(Packing::Zip) => unpacker.zip(file),
        _ => unpacker.layer(&mut file, 0),
    }
    .map_err(explain)
}

/// A decoder's own error becomes the end of a sentence. One of the system stays as it is.
fn explain(error: io::Error) -> io::Error {
    let text = error.to_string();
    let is_sentence = ["is ", "holds ", "does "].iter().any(|verb| text.starts_with(verb));
    match error.kind() {
        _ if error.raw_os_error().is_some() || error.kind() == ErrorKind::StorageFull => error,
        _ if is_sentence => refused(text),
        _ => refused(format!("is damaged, or has been cut short: {text:.200}")),
    }
}

/// The first bytes of a stream, and then the whole stream.
fn with_head<R: Read>(mut input: R) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    input.by_ref().take(Packing::HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

/// Fails once it has yielded more than its limit.
struct Limited<'a, R> {
    input: R,
    left: &'a Cell<u64>,
    size: ByteSize,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.left.set(self.left.get().checked_sub(read as u64).ok_or_else(|| too_large(self.size))?);
        Ok(read)
    }
}

fn too_large(size: ByteSize) -> io::Error {
    refused(format!("does not fit in {size} when it is unpacked; give it a larger size, if you trust it"))
}

struct Unpacker<'a> {
    output: &'a mut dyn Write,
    size: ByteSize,
    /// The name of the member that has been taken for the disk.
    disk: Option<String>,
}

impl Unpacker<'_> {
    /// A disk's file has its format's tables too, and an archive has its other members.
    fn most_bytes(&self) -> u64 {
        self.size.0.saturating_add(self.size.0 / 64).saturating_add(ByteSize::mib(16).0)
    }

    fn layer(&mut self, input: &mut dyn Read, depth: usize) -> io::Result<()> {
        let left = Cell::new(self.most_bytes());
        let (head, input) = with_head(Limited { input, left: &left, size: self.size })?;
        let mut input = BufReader::with_capacity(BUFFER, input);
        let inner = depth + 1;
        match Packing::of(&head) {
            None if disk::size_in_header(&head).is_some_and(|stated| stated > self.size) => {
                Err(too_large(self.size))
            }
            None => copy(&mut input, self.output),
            Some(_) if depth == MOST_LAYERS => {
                Err(refused(format!("is packed more than {MOST_LAYERS} times; unpack it")))
            }
            Some(Packing::Gzip) => self.layer(&mut flate2::bufread::MultiGzDecoder::new(input), inner),
            Some(Packing::Bzip2) => self.layer(&mut bzip2::bufread::MultiBzDecoder::new(input), inner),
            Some(Packing::Zstd) => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(DECODER_MEMORY.ilog2())?;
                self.layer(&mut decoder, inner)
            }
            Some(Packing::Xz) => {
                let stream = liblzma::stream::Stream::new_stream_decoder(
                    DECODER_MEMORY,
                    liblzma::stream::CONCATENATED,
                )?;
                self.layer(&mut liblzma::bufread::XzDecoder::new_stream(input, stream), inner)
            }
            Some(Packing::Tar) => self.tar(&mut input, inner),
            Some(Packing::Zip) => Err(refused("holds a zip file; take that out, and give it alone")),
        }
    }

    fn tar(&mut self, input: &mut dyn Read, depth: usize) -> io::Result<()> {
        for entry in tar::Archive::new(&mut *input).entries()? {
            let mut entry = entry?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            check_name(&name)?;
            let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
            if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
                return Err(refused(
                    "holds a sparse file in the pax format; unpack it, or pack it with `tar --format=gnu`",
                ));
            }
            let kind = entry.header().entry_type();
            if kind.is_file() || kind.is_gnu_sparse() {
                self.member(name, entry.size(), &mut entry, depth)?;
            }
        }
        // A compression has its checksum at its end.
        io::copy(input, &mut io::sink())?;
        self.check_found()
    }

    fn zip(&mut self, file: impl Read + Seek) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            check_name(&name)?;
            if entry.is_file() {
                self.member(name, entry.size(), &mut entry, 1)?;
            }
        }
        self.check_found()
    }

    fn member(&mut self, name: String, length: u64, content: &mut dyn Read, depth: usize) -> io::Result<()> {
        if !is_disk(&name, length) {
            return Ok(());
        }
        let (head, content) = with_head(content)?;
        // The file that a descriptor describes is in the archive too, and is a raw disk. What it names is never read.
        if disk::is_vmdk_descriptor(&head) {
            return Ok(());
        }
        if let Some(first) = self.disk.replace(name.clone()) {
            let remedy = "give one of them alone, or use `hostler import` for an OVA";
            return Err(refused(format!(
                "holds several disks, such as {} and {}; {remedy}",
                quote(&first),
                quote(&name)
            )));
        }
        if length > self.most_bytes() {
            return Err(too_large(self.size));
        }
        let mut content = content.take(length);
        self.layer(&mut content, depth)?;
        // A zip's checksum is checked when its member is read past the end.
        if content.limit() > 0 || content.into_inner().read(&mut [0])? > 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    fn check_found(&self) -> io::Result<()> {
        self.disk.as_ref().map(drop).ok_or_else(|| refused("is an archive that holds no disk"))
    }
}

fn copy(input: &mut dyn BufRead, output: &mut dyn Write) -> io::Result<()> {
    loop {
        let bytes = input.fill_buf()?;
        if bytes.is_empty() {
            return output.flush();
        }
        let length = output.write_all(bytes).map(|()| bytes.len())?;
        input.consume(length);
    }
}
