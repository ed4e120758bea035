//! A job's folder on the node, for its scratch files and sockets. The folder is made before anything is begun in libvirt,
//! and is removed after that has ended. So one that is found after a crash says what has to be cleared away.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use hostler_api::durable::ignore_missing;
use hostler_drivers::Fault;
use hostler_drivers::vm::{Libvirt, SCRATCH};
use hostler_drivers::volume::{Account, room};
use hostler_model::jobs::{Job, Work};
use hostler_model::value::{ByteSize, Id};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

use crate::Folders;

/// So much room is set aside beyond the end of each scratch file, or a quarter of what is free if that is less. The guest
/// can then write on while its backup is being ended, even if something else has filled the disk.
const HEADROOM: u64 = 256 << 20;

#[derive(Clone)]
pub struct Workspace {
    pub path: PathBuf,
    pub job: Id,
    /// The VM that is being backed up.
    pub vm: Option<Id>,
}

impl Workspace {
    pub fn of(folders: &Folders, job: &Job) -> Self {
        let vm = if let Work::BackUp(backup) = &job.work { Some(backup.vm) } else { None };
        let name = vm.map_or_else(|| job.id.to_string(), |vm| format!("{}.{vm}", job.id));
        Self { path: folders.jobs().join(name), job: job.id, vm }
    }

    /// Those that an earlier run of the agent has left.
    pub fn left_in(folders: &Folders) -> Vec<Self> {
        let read = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let mut ids = name.split('.').map(|id| id.parse().ok());
            Some(Self { path: entry.path(), job: ids.next()??, vm: ids.next().flatten() })
        };
        fs::read_dir(folders.jobs()).into_iter().flatten().flatten().filter_map(read).collect()
    }

    pub fn make(&self, account: Account) -> Result<(), Fault> {
        let make = || {
            DirBuilder::new().recursive(true).mode(0o711).create(&self.path)?;
            std::os::unix::fs::chown(&self.path, Some(account.uid.as_raw()), Some(account.gid.as_raw()))
        };
        make().map_err(|error| Fault::passing(format!("cannot create {}: {error}", self.path.display())))
    }

    pub fn scratch(&self, volume: Id) -> PathBuf {
        self.path.join(format!("{volume}.{SCRATCH}"))
    }

    /// Fails unless the scratch files have room to grow.
    pub fn check_room(&self) -> Result<(), Fault> {
        let full = || {
            let folder = self.path.parent().unwrap_or(&self.path).display();
            Fault::passing(format!(
                "{folder} has no room left for what the guest overwrites during its backup; free some space"
            ))
        };
        // Before the job has begun, and after its end, there is no folder.
        let Ok(files) = fs::read_dir(&self.path) else { return Ok(()) };
        let Ok(ByteSize(free)) = room(&self.path) else { return Ok(()) };
        if free == 0 {
            return Err(full());
        }
        let files = files.flatten().map(|entry| entry.path());
        let files: Vec<_> = files.filter(|path| path.extension().is_some_and(|own| own == SCRATCH)).collect();
        for path in &files {
            // QEMU's user owns the folder, and could put anything there.
            let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
            let Ok(file) = OpenOptions::new().write(true).custom_flags(flags).open(path) else { continue };
            let end = file.metadata().map_or(0, |found| found.len());
            let headroom = HEADROOM.min(free / 4 / files.len() as u64).max(1);
            let set_aside = fallocate(
                &file,
                FallocateFlags::FALLOC_FL_KEEP_SIZE,
                end.cast_signed(),
                headroom.cast_signed(),
            );
            if matches!(set_aside, Err(Errno::ENOSPC | Errno::EDQUOT)) {
                return Err(full());
            }
        }
        Ok(())
    }

    /// Ends the backup job in libvirt, and removes the folder.
    pub fn clear(&self, libvirt: &Libvirt) -> Result<(), Fault> {
        if !self.path.exists() {
            return Ok(());
        }
        self.vm.map_or(Ok(()), |vm| libvirt.end_backup(vm))?;
        let fault =
            |error: io::Error| Fault::passing(format!("cannot remove {}: {error}", self.path.display()));
        ignore_missing(fs::remove_dir_all(&self.path)).map(drop).map_err(fault)
    }
}
