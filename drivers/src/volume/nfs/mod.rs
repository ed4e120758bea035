//! The NFS driver: the files of the file driver, in a folder on a share that several nodes see.
//!
//! QEMU's lock on a file keeps a second writer out, so a mount whose locks cannot be trusted is refused. Claims decide
//! which node should hold that lock.

mod claim;
mod export;

use std::io::ErrorKind;
use std::path::Path;

use hostler_model::assigned::{Epoch, Share, Volume};
use hostler_model::kinds::ShareSource;

pub use claim::outclaimed;
pub use export::{MOUNT_PROGRAM, mount_points, mount_privately, unmount};

use super::file::{Folder, failed, inspect_shared};
use super::mounts::Mount;
use super::{Account, DiskSource, Stored, Survey};
use crate::Fault;
use export::Export;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFolder {
    pub folder: Folder,
    /// `None` for a share that the operator has mounted.
    export: Option<Export>,
}

impl SharedFolder {
    pub fn new(share: &Share, account: Account) -> Self {
        let (root, export) = match &share.source {
            ShareSource::Path(path) => (path.into(), None),
            ShareSource::Nfs { server, export, options } => {
                let export = Export::new(share.id, server, export, options);
                (export.point.clone(), Some(export))
            }
        };
        Self { folder: Folder::new(root.join(format!("hostler-{}", share.id)), account), export }
    }

    /// Where this node mounts the pool's share, if it does.
    pub fn mount_point(&self) -> Option<&Path> {
        self.export.as_ref().map(|export| export.point.as_path())
    }

    pub fn mount(&self) -> Result<(), Fault> {
        self.export.as_ref().map_or(Ok(()), Export::mount)
    }

    fn is_unmounted(&self) -> Result<bool, Fault> {
        self.export.as_ref().map_or(Ok(false), |export| Ok(!export.is_mounted()?))
    }

    pub fn make(&self) -> Result<(), Fault> {
        if self.is_unmounted()? {
            return Err(Fault::passing("the share is not mounted"));
        }
        self.folder.make().map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied if self.export.is_some() => Fault::lasting(format!(
                "QEMU's user may not write to the export; on the server, give its folder to uid {}",
                self.folder.account.uid
            )),
            _ => failed("create", &self.folder.path)(error),
        })
    }

    pub fn survey(&self, disks: &[DiskSource]) -> Result<Survey, Fault> {
        if self.is_unmounted()? {
            return Ok(Survey::Unmounted);
        }
        self.folder.survey(disks, inspect_with_claim, Mount::check)
    }

    pub fn claim(&self, volume: &Volume, epoch: Epoch) -> Result<(), Fault> {
        let path = self.folder.path_of(volume);
        let highest =
            self.folder.account.act(|| claim::make(&path, epoch)).map_err(failed("claim", &path))?;
        if highest == epoch { Ok(()) } else { Err(outclaimed(volume)) }
    }

    pub fn erase(&self, volume: &Volume) -> Result<(), Fault> {
        self.folder.erase(volume, claim::remove_all)
    }
}

fn inspect_with_claim(path: &Path) -> Result<Option<Stored>, Fault> {
    let Some(stored) = inspect_shared(path)? else { return Ok(None) };
    let claim = claim::highest(path).map_err(failed("read the claims on", path))?;
    Ok(Some(Stored { claim, ..stored }))
}
