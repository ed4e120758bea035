//! Makes a volume. It is built as a draft, and gets its own name only when it is complete and synced.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hostler_model::assigned::Volume;
use hostler_model::value::ByteSize;

use super::{Folder, failed, remove, room, stem};
use crate::volume::ImageFolders;
use crate::{Fault, Nbd};

impl Folder {
    /// Makes a volume, empty or as a full copy of its image. One that exists is left as it is.
    pub fn create(&self, volume: &Volume, images: &ImageFolders) -> Result<(), Fault> {
        let image =
            volume.image.as_ref().map(|name| images.open(name, volume.size, self.account)).transpose()?;
        self.remove_drafts(volume)?;
        let build = || {
            let (draft, file) = match image {
                Some(image) => self.draft_from_image(volume, image)?,
                None => self.blank_draft(volume)?,
            };
            self.publish(volume, &draft, &file)
        };
        build().and(self.remove_drafts(volume))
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

    pub(super) fn blank_draft(&self, volume: &Volume) -> Result<(PathBuf, File), Fault> {
        let (draft, file) = self.new_draft(volume)?;
        self.run_on(
            &draft,
            self.qemu_img(["create", "-f", "qcow2"]).arg(&draft).arg(volume.size.0.to_string()),
        )?;
        Ok((draft, file))
    }

    pub(super) fn publish(&self, volume: &Volume, draft: &Path, file: &File) -> Result<(), Fault> {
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

    pub(super) fn check_room(&self, needs: ByteSize) -> Result<(), Fault> {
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
    pub(super) fn new_draft(&self, volume: &Volume) -> Result<(PathBuf, File), Fault> {
        let draft = self.path.join(format!("{}.{}.part", stem(volume), uuid::Uuid::new_v4().simple()));
        let create = || OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&draft);
        let file = self.account.act(create).map_err(failed("create a file in", &self.path))?;
        Ok((draft, file))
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
