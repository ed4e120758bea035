//! Finds images, and checks their header.
//!
//! `qemu-img` is never asked what a file is: it is told, and only after this has found no reference to another file.

mod confine;
mod derived;
mod unpack;

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use hostler_model::disk::{Format, OPTICAL_MAGIC, Packing, Source, classify, is_optical};
use hostler_model::kinds;
use hostler_model::problem::{list, nearest};
use hostler_model::value::ByteSize;
use nix::libc::O_NONBLOCK;

pub(super) use confine::{limited_qemu_img, run_confined};
pub(super) use derived::Derived;
pub use unpack::run_unpacker;

use super::Account;
use crate::Fault;

/// How many image names a node reports.
const LISTED: usize = 1000;

/// An open image that has passed the checks.
pub(super) struct Image {
    pub file: File,
    pub format: Format,
    pub size: ByteSize,
    pub derived: Derived,
}

/// The folders that images may come from.
#[derive(Clone, Debug, Default)]
pub struct ImageFolders {
    /// Searched in order for an image by name.
    pub named: Vec<PathBuf>,
    /// Holds the images that have been downloaded and verified.
    pub cache: PathBuf,
}

impl ImageFolders {
    pub fn names(&self) -> BTreeSet<String> {
        let entries = self.named.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        let names = entries
            .filter(|entry| entry.path().is_file())
            .filter_map(|entry| entry.file_name().into_string().ok());
        names
            .filter(|name| kinds::Image::is_file_name(name))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .take(LISTED)
            .collect()
    }

    /// Unpacks the image if it is packed. It is refused unless its disk fits in `room`.
    pub(super) fn open(
        &self,
        image: &kinds::Image,
        room: ByteSize,
        account: Account,
    ) -> Result<Image, Fault> {
        let refused = |why: String| Fault::lasting(format!("the image {image} {why}"));
        let check = |file: &File| inspect(file).map_err(unreadable(image))?.map_err(refused);
        let (_, mut file) = self.find(image)?;
        let derived = Derived::of(image, &file, &self.cache, account);
        let mut head = [0; Packing::HEAD_BYTES];
        if file.read_at(&mut head, 0).is_ok_and(|read| Packing::of(&head[..read]).is_some()) {
            // What is no disk, or does not fit, is not kept.
            let fill = |unpacked: &File, _: &_| {
                unpack::unpack(image, &file, unpacked, room)?;
                check(unpacked).and_then(|(_, size)| check_fit(size, room).map_err(refused))
            };
            file = derived.open("unpacked", fill)?;
        }
        let (format, size) = check(&file)?;
        check_fit(size, room).map_err(refused)?;
        Ok(Image { file, format, size, derived })
    }

    /// The file to put into a CD-ROM drive, and its length. QEMU reads it where it lies.
    pub fn cdrom(&self, image: &kinds::Image, account: Account) -> Result<(PathBuf, u64), Fault> {
        let (path, file) = self.find(image)?;
        let metadata = file.metadata().map_err(unreadable(image))?;
        if !metadata.is_file() || !is_iso(&file) {
            return Err(Fault::lasting(format!(
                "the image {image} is no ISO; give a disk as the `image` of a volume"
            )));
        }
        account.act(|| File::open(&path)).map_err(|error| {
            Fault::lasting(format!("QEMU cannot open {}: {error}; let QEMU's user read it", path.display()))
        })?;
        Ok((path, metadata.len()))
    }

    fn find(&self, image: &kinds::Image) -> Result<(PathBuf, File), Fault> {
        let paths = match image {
            kinds::Image::Named(name) if !kinds::Image::is_file_name(name) => {
                return Err(Fault::lasting(format!("the image {name:?} is not a plain file name")));
            }
            kinds::Image::Named(name) => self.named.iter().map(|folder| folder.join(name)).collect(),
            kinds::Image::Url(download) => vec![self.cache.join(download.checksum.file_name())],
            kinds::Image::Backup(_) | kinds::Image::Volume(_) => {
                return Err(Fault::lasting(format!("{image} is no file")));
            }
        };
        for path in paths {
            // Without O_NONBLOCK, opening a FIFO would wait for ever.
            match OpenOptions::new().read(true).custom_flags(O_NONBLOCK).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => return opened.map(|file| (path, file)).map_err(unreadable(image)),
            }
        }
        let folders = list(self.named.iter().map(|folder| folder.display()));
        Err(match image {
            kinds::Image::Named(name) => {
                let names = self.names();
                let similar = nearest(name, names.iter().map(String::as_str));
                let remedy =
                    similar.map_or("copy it there".to_owned(), |name| format!("did you mean {name}?"));
                Fault::lasting(format!(
                    "the image {name} is not in this node's image folders ({folders}); {remedy}"
                ))
            }
            kinds::Image::Url(_) | kinds::Image::Backup(_) | kinds::Image::Volume(_) => {
                Fault::passing(format!("the image {image} has left the node's cache"))
            }
        })
    }
}

pub fn is_iso(file: &File) -> bool {
    let mut head = vec![0; OPTICAL_MAGIC.end];
    file.read_exact_at(&mut head, 0).is_ok() && is_optical(&head)
}

fn unreadable(image: &kinds::Image) -> impl Fn(io::Error) -> Fault {
    move |error| Fault::passing(format!("cannot read the image {image}: {error}"))
}

fn check_fit(size: ByteSize, room: ByteSize) -> Result<(), String> {
    let needs = size.round_up_to(ByteSize::MIB);
    if size > room { Err(format!("does not fit in {room}; set `size` to at least {needs}")) } else { Ok(()) }
}

/// The inner error continues the sentence "the image …".
fn inspect(file: &File) -> io::Result<Result<(Format, ByteSize), String>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(Err("is not a regular file".to_owned()));
    }
    if super::file::is_being_written(file) {
        return Ok(Err("is the disk of a running VM; stop that VM first".to_owned()));
    }
    let read_exact_at = |buffer: &mut [u8], offset| file.read_exact_at(buffer, offset);
    classify(&Source { length: metadata.len(), read_exact_at: &read_exact_at })
}

/// What a copy of the image takes up, at most `measured`. It reads the whole file, and counts what is not zeros.
pub(super) fn data_in(image: &File, format: Format, measured: ByteSize) -> ByteSize {
    const CLUSTER: usize = 64 << 10;
    let length = image.metadata().map_or(0, |found| found.len());
    // The clusters of a file that is smaller than its measure are compressed.
    if format != Format::Raw && length < measured.0 / 100 * 99 {
        return measured;
    }
    let mut cluster = vec![0; CLUSTER];
    let has_data = |offset: &u64| {
        image
            .read_at(&mut cluster, *offset)
            .map_or(true, |read| cluster[..read].iter().any(|byte| *byte != 0))
    };
    measured.min(ByteSize(((0..length).step_by(CLUSTER).filter(has_data).count() * CLUSTER) as u64))
}
