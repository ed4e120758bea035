//! Volumes: thin, self-contained qcow2 files in a pool, which is a folder on the node or on a share.
//!
//! A volume appears under its name only when it is complete and synced, and a name is never overwritten. A
//! stored volume is always opened as qcow2, so nothing that a guest writes is ever read as a header.
//! Any call can hang with its file system, so callers run them where they can stop waiting.

mod account;
mod image;

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use hostler_model::assigned::Volume;

use hostler_model::value::{ByteSize, Id};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK, O_DIRECT, SEEK_SET, flock};

pub use account::Account;
pub use image::ImageFolders;

use crate::Fault;

/// Others may pass through, as libvirt's helpers must, and can neither list nor read.
const FOLDER_MODE: u32 = 0o711;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    folder: PathBuf,
    account: Account,
}

/// What a look at a pool found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Survey {
    /// The pool's folder is not there, though its parent is. An unmounted share looks like this, so it says
    /// nothing about any volume.
    NoFolder {
        /// Its parent is on a mount other than `/`.
        is_on_a_mount: bool,
    },
    /// For each file that was asked about: `None` if it does not exist.
    Found(BTreeMap<PathBuf, Result<Option<Stored>, Fault>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub size: ByteSize,
    /// Its file system lets QEMU bypass the host's page cache.
    pub direct_io: bool,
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
        Self { folder, account }
    }

    /// The pool of the share `id`, which is mounted at `mount`.
    pub fn on_share(mount: &Path, id: Id, account: Account) -> Self {
        Self::new(mount.join(format!("hostler-{id}")), account)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path_of(&self, volume: &Volume) -> PathBuf {
        self.folder.join(format!("{}.qcow2", stem(volume)))
    }

    /// Makes the pool's folder, but never its parent. Root does it where the account may not.
    pub fn make_folder(&self) -> Result<(), Fault> {
        let make = || match fs::DirBuilder::new().mode(FOLDER_MODE).create(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        };
        let own = || {
            if self.account.act(|| fs::metadata(&self.folder))?.uid() != self.account.uid.as_raw() {
                std::os::unix::fs::chown(
                    &self.folder,
                    Some(self.account.uid.as_raw()),
                    Some(self.account.gid.as_raw()),
                )?;
            }
            self.account.act(|| File::open(&self.folder)?.sync_all())
        };
        self.account
            .act(make)
            .or_else(|_| make())
            .and_then(|()| own())
            .map_err(failed("create", &self.folder))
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
        self.account.act(|| {
            let found = files.iter().map(|file| (file.clone(), inspect(file))).collect();
            // Asked last, so that a share unmounted meanwhile does not make its volumes look absent.
            match fs::metadata(&self.folder) {
                Ok(_) => Ok(Survey::Found(found)),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let parent = self.folder.parent().unwrap_or(&self.folder);
                    let missing = |error| {
                        Fault::lasting(format!(
                            "cannot use {}: {error}; mount it on this node",
                            parent.display()
                        ))
                    };
                    let parent = parent.canonicalize().map_err(missing)?;
                    Ok(Survey::NoFolder { is_on_a_mount: is_on_a_mount(&parent) })
                }
                Err(error) => Err(failed("open", &self.folder)(error)),
            }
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

    /// Each try has its own draft, since a `qemu-img` can outlive the agent that started it.
    fn new_draft(&self, volume: &Volume) -> Result<(PathBuf, File), Fault> {
        let draft = self.folder.join(format!("{}.{}.part", stem(volume), uuid::Uuid::new_v4().simple()));
        let create = || OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&draft);
        let file = self.account.act(create).map_err(failed("create a file in", &self.folder))?;
        Ok((draft, file))
    }

    /// `qemu-img` opens its input anew, so an image that only root may read is copied first.
    fn readable_by_account(&self, mut image: File, volume: &Volume) -> Result<File, Fault> {
        if image.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o004 != 0) {
            return Ok(image);
        }
        let (path, mut copy) = self.new_draft(volume)?;
        image
            .rewind()
            .and_then(|()| io::copy(&mut image, &mut copy))
            .map_err(failed("copy the image to", &path))?;
        Ok(copy)
    }

    /// Grows a volume that no QEMU has open.
    pub fn grow(&self, volume: &Volume) -> Result<(), Fault> {
        self.qemu_img(&["resize", "-f", "qcow2"], &self.path_of(volume), Some(volume.size), Stdio::null())
    }

    pub fn erase(&self, volume: &Volume) -> Result<(), Fault> {
        self.remove_drafts(volume)?;
        let path = self.path_of(volume);
        if self.account.act(|| is_locked(&path)) {
            return Err(Fault::passing("a VM still has it open; it is erased when that VM stops"));
        }
        self.account
            .act(|| remove(&path).and_then(|()| File::open(&self.folder)?.sync_all()))
            .map_err(failed("erase", &path))
    }

    fn remove_drafts(&self, volume: &Volume) -> Result<(), Fault> {
        let stem = stem(volume);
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

    fn qemu_img(
        &self,
        arguments: &[&str],
        file: &Path,
        size: Option<ByteSize>,
        input: Stdio,
    ) -> Result<(), Fault> {
        let mut command = self.account.command("qemu-img");
        command.args(arguments).arg(file).args(size.map(|size| size.0.to_string())).stdin(input);
        let output = command.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Fault::lasting("cannot run qemu-img; install qemu-utils"),
            _ => Fault::passing(format!("cannot run qemu-img: {error}")),
        })?;
        if output.status.success() {
            return Ok(());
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
    format!("{}.{}", volume.id, volume.creation)
}

fn is_on_a_mount(path: &Path) -> bool {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    points.any(|point| point != "/" && path.starts_with(point.replace("\\040", " ")))
}

/// Whether a QEMU, on this host or on another, has the file open: it then holds locks on some of its bytes.
fn is_locked(path: &Path) -> bool {
    let (l_type, l_whence) = (F_WRLCK as _, SEEK_SET as _);
    let mut lock = flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    File::open(path).is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok())
        && i32::from(lock.l_type) != F_UNLCK
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn inspect(path: &Path) -> Result<Option<Stored>, Fault> {
    let mut head = Vec::new();
    match File::open(path).and_then(|file| file.take(32).read_to_end(&mut head)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(failed("read", path))?,
    };
    let damaged =
        || Fault::lasting(format!("{} is no longer a qcow2 file; restore it from a backup", path.display()));
    let direct_io = OpenOptions::new().read(true).custom_flags(O_DIRECT).open(path).is_ok();
    Ok(Some(Stored { size: image::qcow2_size(&head).ok_or_else(damaged)?, direct_io }))
}
