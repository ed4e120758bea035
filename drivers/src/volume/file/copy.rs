//! Copies of a volume: of one of its snapshots, or of its whole file.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_image::SparseWriter;
use hostler_model::assigned::Volume;
use hostler_model::value::ByteSize;

use super::{Folder, failed, room_for};
use crate::Fault;
use crate::volume::Pool;

const CHUNK: usize = 1 << 20;

/// Where a snapshot is read from.
pub enum Snapshot<'a> {
    /// The one with this name in a volume of this node.
    Of(&'a Pool, &'a Volume, &'a str),
    /// An NBD server at this socket has it.
    Served(&'a Path),
}

fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

/// The options that open a snapshot while a QEMU may be writing to its file. No write changes a cluster that a snapshot has.
pub(super) fn snapshot_options(file: &Path, name: &str) -> [String; 4] {
    let image = format!("driver=qcow2,force-share=on,file.driver=file,file.filename={}", escaped(file));
    ["-l".to_owned(), format!("snapshot.name={name}"), "--image-opts".to_owned(), image]
}

impl Snapshot<'_> {
    fn options(&self) -> Vec<String> {
        match self {
            // `-C` shares the blocks where the file system can.
            Self::Of(pool, volume, name) => ["-C".to_owned()]
                .into_iter()
                .chain(snapshot_options(&pool.folder().path_of(volume), name))
                .collect(),
            Self::Served(socket) => {
                let image = format!(
                    "driver=raw,file.driver=nbd,file.server.type=unix,file.server.path={}",
                    escaped(socket)
                );
                vec!["--image-opts".to_owned(), image]
            }
        }
    }
}

impl Folder {
    pub fn allocated(&self, volume: &Volume) -> Result<ByteSize, Fault> {
        let path = self.path_of(volume);
        self.account
            .act(|| fs::metadata(&path))
            .map(|own| ByteSize(own.blocks() * 512))
            .map_err(failed("open", &path))
    }

    pub fn create_copy(
        &self,
        volume: &Volume,
        from: &Snapshot<'_>,
        data: ByteSize,
        complete: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.remove_drafts(volume)?;
        self.check_room(data)?;
        let build = || {
            let (draft, file) = self.blank_draft(volume)?;
            let mut convert = self.qemu_img(["convert", "-n", "--target-is-zero", "-O", "qcow2"]);
            // The other end may have moved or been restarted.
            self.run_on(&draft, convert.args(from.options()).arg(&draft)).map_err(Fault::passing)?;
            complete().and_then(|()| self.publish(volume, &draft, &file))
        };
        build().and(self.remove_drafts(volume))
    }

    /// Writes a snapshot of a volume to an empty file of QEMU's user, as a qcow2 of its own.
    pub fn extract(&self, from: &Snapshot<'_>, output: &Path) -> Result<(), Fault> {
        self.run_on(output, self.qemu_img(["convert", "-O", "qcow2"]).args(from.options()).arg(output))
            .map(drop)
    }

    /// Puts a copy of `original`, byte for byte, in the place of a volume's file. `go_on` hears the bytes that are done and the total.
    pub fn replace_with(
        &self,
        volume: &Volume,
        mut original: File,
        go_on: &mut dyn FnMut(u64, u64) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let path = self.path_of(volume);
        let mut copy = || {
            let (unreadable, unwritable) =
                (|error| Fault::passing(format!("cannot read it: {error}")), failed("write", &path));
            let (draft, file) = self.new_draft(volume)?;
            let has_room = || room_for(&file).is_ok_and(|room| room.0 > 0);
            let (mut writer, mut chunk) = (SparseWriter::new(&file, &has_room), vec![0; CHUNK]);
            let (mut done, total) = (0, original.metadata().map_err(unreadable)?.len());
            while let read @ 1.. = original.read(&mut chunk).map_err(unreadable)? {
                writer.write_all(&chunk[..read]).map_err(&unwritable)?;
                done += read as u64;
                go_on(done, total)?;
            }
            let publish = || {
                writer.flush().and_then(|()| file.sync_all())?;
                fs::rename(&draft, &path).and_then(|()| self.sync())
            };
            self.account.act(publish).map_err(unwritable)
        };
        copy().and(self.remove_drafts(volume))
    }
}
