//! Volumes: thin, self-contained qcow2 files in a pool, which is a folder on the node or on a share.
//!
//! A volume appears under its name only when it is complete and synced, and a name is never overwritten. A
//! stored volume is always opened as qcow2, so nothing that a guest writes is ever read as a header.
//! Any call can hang with its file system, so callers run them where they can stop waiting.

mod account;
mod claim;
mod image;
mod inspect;
mod mount;
mod reserve;
mod snapshot;

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use hostler_model::assigned::{Epoch, Share, Volume};
use hostler_model::kinds::ShareSource;

use hostler_model::value::ByteSize;
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK, SEEK_SET, flock};
use nix::unistd::{AccessFlags, faccessat};

pub use account::Account;
pub use image::ImageFolders;
pub use inspect::cut_short;
pub use mount::{MOUNT_PROGRAM, mount_points, nfs_servers, unmount};
pub use reserve::room;

use crate::Fault;
use inspect::inspect;
use mount::{Export, Mount};

/// Others may pass through, as libvirt's helpers must, and can neither list nor read.
const FOLDER_MODE: u32 = 0o711;
const CHECK_FOUND_CORRUPTION: i32 = 2;
/// A QEMU that may write to a file locks this byte of it.
const WRITE_LOCK_BYTE: i64 = 101;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    folder: PathBuf,
    account: Account,
    is_shared: bool,
    /// For a share that this node mounts itself.
    export: Option<Export>,
}

/// What a look at a pool found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Survey {
    /// It is for this node to mount, and is not mounted.
    Unmounted,
    /// The pool's folder is not there, though its parent is. An unmounted share looks like this, so it says
    /// nothing about any volume.
    NoFolder {
        /// Its parent is on a mount other than `/`.
        is_on_a_mount: bool,
    },
    Found {
        /// For each file that was asked about: `None` if it does not exist.
        files: BTreeMap<PathBuf, Result<Option<Stored>, Fault>>,
        /// Whoever else sees this folder also sees the locks on its files.
        has_locks: bool,
        /// What may still be written there.
        room: ByteSize,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub size: ByteSize,
    /// What the file takes up.
    pub allocated: ByteSize,
    /// Its file system lets QEMU bypass the host's page cache.
    pub direct_io: bool,
    /// On a share, its highest claim.
    pub claim: Epoch,
    /// On a share, whether a QEMU of any host has it open.
    pub is_locked: bool,
    /// The file ends before all that it points to, so that a guest would read zeros for its data.
    pub is_cut_short: bool,
    /// It has snapshots, and no room is set aside for deleting them.
    pub lacks_reserve: bool,
}

fn failed(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Fault + use<> {
    let path = path.to_owned();
    move |error| {
        let message = format!("cannot {action} {}: {error}", path.display());
        match error.kind() {
            ErrorKind::PermissionDenied => {
                Fault::lasting(format!("{message}; let QEMU's user reach and write that folder"))
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Fault::lasting(format!("{message}; free some space"))
            }
            ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory => Fault::lasting(message),
            _ => Fault::passing(message),
        }
    }
}

impl Pool {
    pub fn new(folder: PathBuf, account: Account) -> Self {
        Self { folder, account, is_shared: false, export: None }
    }

    pub fn on_share(share: &Share, account: Account) -> Self {
        let (root, export) = match &share.source {
            ShareSource::Path(path) => (path.into(), None),
            ShareSource::Nfs { server, export, options } => {
                let export = Export::new(share.id, server, export, options);
                (export.point.clone(), Some(export))
            }
        };
        Self { folder: root.join(format!("hostler-{}", share.id)), account, is_shared: true, export }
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

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path_of(&self, volume: &Volume) -> PathBuf {
        self.folder.join(format!("{}.qcow2", stem(volume)))
    }

    /// Makes the pool's folder, but never its parent. Root does it where the account may not.
    pub fn make_folder(&self) -> Result<(), Fault> {
        if self.is_unmounted()? {
            return Err(Fault::passing("the share is not mounted"));
        }
        let Account { uid, gid } = self.account;
        let make = || match fs::DirBuilder::new().mode(FOLDER_MODE).create(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        };
        // A squashed root may get to make the folder, and then cannot give it away.
        let make_as_root = |_| {
            make()?;
            std::os::unix::fs::chown(&self.folder, Some(uid.as_raw()), Some(gid.as_raw()))
                .inspect_err(|_| drop(fs::remove_dir(&self.folder)))
        };
        let made = self.account.act(make).or_else(make_as_root);
        made.and_then(|()| self.account.act(|| File::open(&self.folder)?.sync_all())).map_err(|error| {
            match error.kind() {
                ErrorKind::PermissionDenied if self.export.is_some() => Fault::lasting(format!(
                    "QEMU's user may not write to the export; on the server, give its folder to uid {uid}"
                )),
                _ => failed("create", &self.folder)(error),
            }
        })
    }

    /// Removes the pool's folder if it is empty. Whatever else is in it is not Hostler's to erase.
    pub fn remove_folder(&self) -> Result<(), Fault> {
        let remove = || match fs::remove_dir(&self.folder) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {
                Ok(())
            }
            removed => removed,
        };
        self.account.act(remove).or_else(|_| remove()).map_err(failed("remove", &self.folder))
    }

    pub fn survey(&self, files: &[PathBuf]) -> Result<Survey, Fault> {
        if self.is_unmounted()? {
            return Ok(Survey::Unmounted);
        }
        self.account.act(|| {
            let found = files.iter().map(|file| (file.clone(), inspect(file, self.is_shared))).collect();
            // Asked last, so that a share unmounted meanwhile does not make its volumes look absent. No cache
            // answers this call, so it also shows whether a server is there.
            let room = match room(&self.folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                asked => Some(asked.map_err(failed("open", &self.folder))?),
            };
            let parent = self.folder.parent().unwrap_or(&self.folder);
            let missing = |error| {
                Fault::lasting(format!("cannot use {}: {error}; mount it on this node", parent.display()))
            };
            let mount = Mount::holding(&parent.canonicalize().map_err(missing)?)?;
            mount.as_ref().filter(|_| self.is_shared).map_or(Ok(()), Mount::check)?;
            let Some(room) = room else {
                return Ok(Survey::NoFolder {
                    is_on_a_mount: mount.is_some_and(|mount| mount.point != Path::new("/")),
                });
            };
            self.check_writable().map(|()| Survey::Found {
                files: found,
                has_locks: mount.is_some_and(|mount| mount.has_locks()),
                room,
            })
        })
    }

    /// QEMU's user need not have the same id on every node.
    fn check_writable(&self) -> Result<(), Fault> {
        let asked =
            faccessat(AT_FDCWD, &self.folder, AccessFlags::W_OK | AccessFlags::X_OK, AtFlags::AT_EACCESS);
        asked.map_err(|error| match fs::metadata(&self.folder).map(|folder| folder.uid()) {
            Ok(owner) if owner != self.account.uid.as_raw() => Fault::lasting(format!(
                "{} belongs to uid {owner}, and QEMU's user here has uid {}; make the two the same",
                self.folder.display(),
                self.account.uid
            )),
            _ => failed("write in", &self.folder)(error.into()),
        })
    }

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

    fn build(&self, volume: &Volume, image: Option<image::Image>) -> Result<(), Fault> {
        let (draft, file) = self.new_draft(volume)?;
        self.qemu_img(&["create", "-f", "qcow2"], &draft, Some(volume.size), Stdio::null())?;
        if let Some(image) = image {
            // The image goes in as an open file: the very one that was checked, wherever its folder is.
            let source = self.readable_by_account(image.file, volume)?;
            self.check_image(&source, image.format)?;
            let arguments =
                ["convert", "-n", "--target-is-zero", "-f", image.format, "-O", "qcow2", "/proc/self/fd/0"];
            self.qemu_img(&arguments, &draft, None, source.into())?;
        }
        let path = self.path_of(volume);
        let publish = || {
            file.sync_all()?;
            match fs::hard_link(&draft, &path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // Some file systems have no hard links.
                Err(_) if !path.try_exists()? => fs::rename(&draft, &path)?,
                linked => linked?,
            }
            File::open(&self.folder)?.sync_all()
        };
        self.account.act(publish).map_err(failed("create", &path))
    }

    /// Refuses a damaged image, and one that would fill the pool, before anything is copied.
    fn check_image(&self, image: &File, format: &str) -> Result<(), Fault> {
        let ask = |arguments: &[&str]| {
            let input = image.try_clone().map_err(Fault::passing)?;
            self.run_qemu_img(
                &[arguments, &["--output=json", "-f", format]].concat(),
                Path::new("/proc/self/fd/0"),
                None,
                input.into(),
            )
        };
        if format == "qcow2" && ask(&["check"])?.status.code() == Some(CHECK_FOUND_CORRUPTION) {
            return Err(Fault::lasting(
                "the image is damaged: `qemu-img check` finds errors in it; copy it again",
            ));
        }
        let measured: serde_json::Value =
            serde_json::from_slice(&ask(&["measure", "-O", "qcow2"])?.stdout).unwrap_or_default();
        let needs = ByteSize(measured["required"].as_u64().unwrap_or(0));
        // The measure counts the zeros of a file that is not sparse, and the copy leaves those out.
        if self.check_room(needs).is_err() {
            self.check_room(image::data_in(image, format, needs))?;
        }
        Ok(())
    }

    fn check_room(&self, needs: ByteSize) -> Result<(), Fault> {
        let room = self.account.act(|| room(&self.folder)).map_err(failed("open", &self.folder))?;
        if needs > room {
            return Err(Fault::lasting(format!(
                "the image needs {}, and {} has no room for it; free some space",
                needs.human(),
                self.folder.display()
            )));
        }
        Ok(())
    }

    /// Each try has its own draft, since a `qemu-img` can outlive the agent that started it.
    fn new_draft(&self, volume: &Volume) -> Result<(PathBuf, File), Fault> {
        let draft = self.folder.join(format!("{}.{}.part", stem(volume), uuid::Uuid::new_v4().simple()));
        let create = || OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&draft);
        let file = self.account.act(create).map_err(failed("create a file in", &self.folder))?;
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

    /// Grows a volume that no QEMU has open.
    pub fn grow(&self, volume: &Volume) -> Result<(), Fault> {
        self.qemu_img(&["resize", "-f", "qcow2"], &self.path_of(volume), Some(volume.size), Stdio::null())
            .map(drop)
    }

    pub fn erase(&self, volume: &Volume) -> Result<(), Fault> {
        let path = self.path_of(volume);
        // A draft that outlived its try has either no volume beside it, or is a second name of the volume's file.
        if !self.account.act(|| fs::metadata(&path)).is_ok_and(|file| file.nlink() == 1) {
            self.remove_drafts(volume)?;
        }
        if self.account.act(|| is_locked(&path)) {
            return Err(Fault::passing("a VM still has it open; it is erased when that VM stops"));
        }
        self.account
            .act(|| {
                remove(&path)
                    .and_then(|()| remove(&reserve::path_of(&path)))
                    .and_then(|()| claim::remove_all(&path))
                    .and_then(|()| File::open(&self.folder)?.sync_all())
            })
            .map_err(failed("erase", &path))
    }

    /// Opens the file of a volume that no QEMU has open, to send it or to fill it. It is never created here.
    pub fn open(&self, volume: &Volume, write: bool) -> Result<File, Fault> {
        let path = self.path_of(volume);
        self.account.act(|| {
            let file =
                OpenOptions::new().read(true).write(write).open(&path).map_err(failed("open", &path))?;
            if has_lock(&file) {
                Err(Fault::passing(format!("something has {} open", path.display())))
            } else {
                Ok(file)
            }
        })
    }

    fn remove_drafts(&self, volume: &Volume) -> Result<(), Fault> {
        let stem = stem(volume) + ".";
        let sweep = || {
            for entry in fs::read_dir(&self.folder)? {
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
        self.account.act(sweep).map_err(failed("tidy", &self.folder))
    }

    fn run_qemu_img(
        &self,
        arguments: &[&str],
        file: &Path,
        size: Option<ByteSize>,
        input: Stdio,
    ) -> Result<Output, Fault> {
        let mut command = self.account.command("qemu-img");
        command.args(arguments).arg(file).args(size.map(|size| size.0.to_string())).stdin(input);
        command.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Fault::lasting("cannot run qemu-img; install qemu-utils"),
            _ => Fault::passing(format!("cannot run qemu-img: {error}")),
        })
    }

    /// Returns what it has printed, if it has succeeded.
    fn qemu_img(
        &self,
        arguments: &[&str],
        file: &Path,
        size: Option<ByteSize>,
        input: Stdio,
    ) -> Result<Vec<u8>, Fault> {
        let output = self.run_qemu_img(arguments, file, size, input)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = Fault::one_line(&String::from_utf8_lossy(&output.stderr))
            .replace("'/proc/self/fd/0'", "the image");
        match output.status.code() {
            Some(_) if !said.contains("\" lock") => Err(Fault::lasting(said)),
            Some(_) => Err(Fault::passing(said)),
            None => Err(Fault::passing(format!("qemu-img ended with {}", output.status))),
        }
    }
}

fn stem(volume: &Volume) -> String {
    let copy = if volume.copy.is_zero() { String::new() } else { format!("-{}", volume.copy) };
    format!("{}.{}{copy}", volume.id, volume.creation)
}

/// Whether a QEMU, on this host or on another, has the file open: it then holds locks on some of its bytes.
fn has_lock(file: &File) -> bool {
    has_lock_on(file, 0, 0)
}

fn is_being_written(file: &File) -> bool {
    has_lock_on(file, WRITE_LOCK_BYTE, 1)
}

fn has_lock_on(file: &File, l_start: i64, l_len: i64) -> bool {
    let (l_type, l_whence) = (F_WRLCK as _, SEEK_SET as _);
    let mut lock = flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != F_UNLCK
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| has_lock(&file))
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
