//! Makes a volume. It is built as a draft, and gets its own name only when it is complete and synced.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hostler_model::assigned::Volume;
use hostler_model::value::ByteSize;

use super::qemu_img::{INPUT, output_of};
use super::{Folder, failed, remove, room, stem};
use crate::volume::{ImageFolders, image};
use crate::{Fault, Nbd};

/// The exit status of `qemu-img check`.
const CHECK_FOUND_CORRUPTION: i32 = 2;

impl Folder {
    /// Makes a volume, empty or as a full copy of its image. One that exists is left as it is.
    pub fn create(&self, volume: &Volume, images: &ImageFolders) -> Result<(), Fault> {
        let image = volume.image.as_ref().map(|name| Ok((name, images.open(name)?))).transpose()?;
        if let Some((name, image)) = image.as_ref().filter(|(_, image)| image.size > volume.size) {
            let needs = image.size.round_up_to(ByteSize::MIB);
            return Err(Fault::lasting(format!(
                "the image {name} does not fit in {}; set `size` to at least {needs}",
                volume.size
            )));
        }
        self.remove_drafts(volume)?;
        let built = self.build(volume, image.map(|(_, image)| image));
        built.and(self.remove_drafts(volume))
    }

    /// Makes a volume with what `fill` writes, which is about `data` bytes. One that exists is left as it is.
    pub fn create_by(
        &self,
        volume: &Volume,
        data: ByteSize,
        workspace: &Path,
        fill: impl FnOnce(&Nbd) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.remove_drafts(volume)?;
        let path = self.path_of(volume);
        if self.account.act(|| path.try_exists()).map_err(failed("read", &path))? {
            return Ok(());
        }
        self.check_room(data)?;
        let build = || {
            let (draft, file) = self.blank_draft(volume)?;
            let served = self.serve_file(&draft, &[], None, workspace)?;
            fill(&served.nbd)?;
            served.finish()?;
            self.publish(volume, &draft, &file)
        };
        build().and(self.remove_drafts(volume))
    }

    fn blank_draft(&self, volume: &Volume) -> Result<(PathBuf, File), Fault> {
        let (draft, file) = self.new_draft(volume)?;
        self.run_on(
            &draft,
            self.qemu_img(["create", "-f", "qcow2"]).arg(&draft).arg(volume.size.0.to_string()),
        )?;
        Ok((draft, file))
    }

    fn build(&self, volume: &Volume, image: Option<image::Image>) -> Result<(), Fault> {
        let (draft, file) = self.blank_draft(volume)?;
        if let Some(image) = image {
            // The image goes in as an open file: the very one that was checked, wherever its folder is.
            let source = self.readable_by_account(image.file, volume)?;
            self.check_image(&source, image.format)?;
            let mut convert = self.qemu_img([
                "convert",
                "-n",
                "--target-is-zero",
                "-f",
                image.format,
                "-O",
                "qcow2",
                INPUT,
            ]);
            self.run_on(&draft, convert.arg(&draft).stdin(source))?;
        }
        self.publish(volume, &draft, &file)
    }

    fn publish(&self, volume: &Volume, draft: &Path, file: &File) -> Result<(), Fault> {
        let path = self.path_of(volume);
        let publish = || {
            file.sync_all()?;
            match fs::hard_link(draft, &path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // Some file systems have no hard links.
                Err(_) if !path.try_exists()? => fs::rename(draft, &path)?,
                linked => linked?,
            }
            self.sync()
        };
        self.account.act(publish).map_err(failed("create", &path))
    }

    /// Refuses a damaged image, and one that would fill the pool, before anything is copied.
    fn check_image(&self, image: &File, format: &str) -> Result<(), Fault> {
        let ask = |mut command: std::process::Command| {
            let input = image.try_clone().map_err(Fault::passing)?;
            output_of(command.args(["--output=json", "-f", format, INPUT]).stdin(input))
        };
        if format == "qcow2" && ask(self.qemu_img(["check"]))?.status.code() == Some(CHECK_FOUND_CORRUPTION) {
            return Err(Fault::lasting(
                "the image is damaged: `qemu-img check` finds errors in it; copy it again",
            ));
        }
        let measured = ask(self.qemu_img(["measure", "-O", "qcow2"]))?.stdout;
        let measured: serde_json::Value = serde_json::from_slice(&measured).unwrap_or_default();
        let needs = ByteSize(measured["required"].as_u64().unwrap_or(0));
        // The measure counts the zeros of a file that is not sparse, and the copy leaves those out.
        if self.check_room(needs).is_err() {
            self.check_room(image::data_in(image, format, needs))?;
        }
        Ok(())
    }

    fn check_room(&self, needs: ByteSize) -> Result<(), Fault> {
        let room = self.account.act(|| room(&self.path)).map_err(failed("open", &self.path))?;
        if needs > room {
            return Err(Fault::needs_room(
                needs,
                format!(
                    "the image needs {}, and {} has no room for it; free some space",
                    needs.human(),
                    self.path.display()
                ),
            ));
        }
        Ok(())
    }

    /// Each try has its own draft, since a `qemu-img` can outlive the agent that started it.
    fn new_draft(&self, volume: &Volume) -> Result<(PathBuf, File), Fault> {
        let draft = self.path.join(format!("{}.{}.part", stem(volume), uuid::Uuid::new_v4().simple()));
        let create = || OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&draft);
        let file = self.account.act(create).map_err(failed("create a file in", &self.path))?;
        Ok((draft, file))
    }

    /// `qemu-img` opens its input anew, so an image that only root may read is copied first.
    fn readable_by_account(&self, mut image: File, volume: &Volume) -> Result<File, Fault> {
        let is_readable = |found: fs::Metadata| {
            found.permissions().mode() & if found.uid() == self.account.uid.as_raw() { 0o400 } else { 0o004 }
                != 0
        };
        if image.metadata().is_ok_and(is_readable) {
            return Ok(image);
        }
        self.check_room(ByteSize(image.metadata().map_or(0, |found| found.len())))?;
        let (path, mut copy) = self.new_draft(volume)?;
        self.account.act(|| remove(&path)).map_err(failed("remove", &path))?;
        image
            .rewind()
            .and_then(|()| io::copy(&mut image, &mut copy))
            .map_err(failed("copy the image to", &path))?;
        Ok(copy)
    }

    pub(super) fn remove_drafts(&self, volume: &Volume) -> Result<(), Fault> {
        let stem = stem(volume) + ".";
        let sweep = || {
            for entry in fs::read_dir(&self.path)? {
                let entry = entry?;
                if entry
                    .file_name()
                    .to_str()
                    .is_some_and(|name| name.starts_with(&stem) && name.ends_with(".part"))
                {
                    remove(&entry.path())?;
                }
            }
            Ok(())
        };
        self.account.act(sweep).map_err(failed("tidy", &self.path))
    }
}
