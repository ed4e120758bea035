//! What a guest's firmware and TPM remember: a few small files in a folder beside one of its volumes.
//!
//! The folder is named after the volume's file, so it is found, moved, kept in the trash and erased with that. A VM without
//! such a volume has the files in its own folder on the node.
//!
//! QEMU locks the UEFI variables as it locks a disk. `swtpm` takes no lock, so on a share each QEMU's emulator gets a
//! *draft*, which is a copy of the state. The draft takes the state's name once that QEMU has been released. From then on, an
//! emulator on another host can write only to a file that has no name.

use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use hostler_model::assigned::{Epoch, Verb};
use serde::{Deserialize, Serialize};

use super::Uefi;
use crate::Fault;
use crate::volume::{Account, failed, remove};

/// It is many times the size of any of these files.
const LONGEST_FILE: u64 = 16 << 20;
/// A file that a guest is writing is read until two reads agree, at most this often.
const READS: usize = 10;
const TPM_DRAFT_PREFIX: &str = "tpm.";
/// A link in a VM's folder, which leads to the state that the VM has last been given on this node.
const LAST_USED: &str = "firmware";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Variables,
    /// These begin with other keys, so they are kept apart.
    SecureBootVariables,
    Tpm,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Variables, Self::SecureBootVariables, Self::Tpm];

    pub fn variables(secure_boot: bool) -> Self {
        if secure_boot { Self::SecureBootVariables } else { Self::Variables }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Variables => "uefi-variables.fd",
            Self::SecureBootVariables => "secure-boot-variables.fd",
            Self::Tpm => "tpm",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.name() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateFile {
    pub part: Part,
    /// The tag of the snapshot that it is a copy for.
    pub snapshot: Option<u64>,
}

impl From<Part> for StateFile {
    fn from(part: Part) -> Self {
        Self { part, snapshot: None }
    }
}

impl StateFile {
    fn named(name: &str) -> Option<Self> {
        let Some((part, tag)) = name.split_once('@') else { return Part::named(name).map(Self::from) };
        Some(Self { part: Part::named(part)?, snapshot: Some(tag.parse().ok()?) })
    }
}

impl fmt::Display for StateFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.part.name())?;
        self.snapshot.map_or(Ok(()), |tag| write!(f, "@{tag}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// The folder is root's.
    VmFolder,
    LocalVolume,
    SharedVolume,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FirmwareState {
    pub folder: PathBuf,
    pub(crate) home: Home,
    pub(crate) account: Account,
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// Under libvirt, `swtpm` keeps a TPM's permanent state as one of several files. This puts that of an adopted guest into the
/// format of a single file, and returns any other as it is.
fn as_single_file(state: Vec<u8>) -> Vec<u8> {
    const MAGIC: [u8; 8] = u64::from_be_bytes(*b"swtpmlin").to_le_bytes();
    const VERSION: u16 = 1;
    /// It has room for the offset, the length and the room of 15 parts. The permanent state is the first.
    const HEADER: u16 = 192;
    if state.starts_with(&MAGIC) || state.iter().all(|byte| *byte == 0) {
        return state;
    }
    let length = state.len() as u32;
    let first_part = [HEADER.into(), length, length].map(u32::to_le_bytes).concat();
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &HEADER.to_le_bytes(), &first_part].concat();
    file.resize(HEADER.into(), 0);
    file.extend(state);
    file
}

impl FirmwareState {
    pub fn in_vm_folder(folder: PathBuf, account: Account) -> Self {
        Self { folder, home: Home::VmFolder, account }
    }

    pub fn is_beside_a_volume(&self) -> bool {
        self.home != Home::VmFolder
    }

    pub fn is_shared(&self) -> bool {
        self.home == Home::SharedVolume
    }

    pub fn path_of(&self, file: StateFile) -> PathBuf {
        self.folder.join(file.to_string())
    }

    /// Runs file operations as whoever owns the folder.
    fn act<T>(&self, action: &'static str, operations: impl FnOnce() -> io::Result<T>) -> Result<T, Fault> {
        let result = if self.is_beside_a_volume() { self.account.act(operations) } else { operations() };
        result.map_err(failed(action, &self.folder))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let entries = unless_missing(fs::read_dir(&self.folder))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// Opens every file, with the copies for snapshots.
    pub fn open_all(&self) -> Result<Vec<(StateFile, File)>, Fault> {
        self.act("read", || {
            let files = self.names()?.into_iter().filter_map(|name| StateFile::named(&name));
            files.map(|file| Ok((file, File::open(self.path_of(file))?))).collect()
        })
    }

    /// `None` if the guest has no such file.
    pub fn read(&self, file: StateFile) -> Result<Option<Vec<u8>>, Fault> {
        let read_once = || {
            let mut bytes = Vec::new();
            File::open(self.path_of(file))?.take(LONGEST_FILE).read_to_end(&mut bytes).map(|_| bytes)
        };
        self.act("read", || {
            let mut last = unless_missing(read_once())?;
            for _ in 0..READS {
                let next = unless_missing(read_once())?;
                if next == last {
                    return Ok(last);
                }
                last = next;
            }
            Err(io::Error::other(format!("{file} keeps changing")))
        })
    }

    /// Makes an empty file that only QEMU's user can read, in place of any of that name.
    fn create_named(&self, name: &str) -> io::Result<File> {
        // libvirt passes through the folder as root, which a share may squash.
        match DirBuilder::new().mode(0o711).create(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.and_then(|()| File::open(self.folder.join(".."))?.sync_all())?,
        }
        let path = self.folder.join(name);
        remove(&path)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        if !self.is_beside_a_volume() {
            fchown(&file, Some(self.account.uid.as_raw()), Some(self.account.gid.as_raw()))?;
        }
        Ok(file)
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    /// Makes an empty file for a migration to fill.
    pub fn create(&self, file: StateFile) -> Result<File, Fault> {
        self.act("write in", || {
            self.create_named(&file.to_string()).and_then(|made| self.sync().map(|()| made))
        })
    }

    fn write_named(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.create_named(name)?;
        file.write_all(bytes).and_then(|()| file.sync_all())
    }

    /// Replaces a file as a whole. No QEMU may have it open.
    pub fn write(&self, file: StateFile, bytes: &[u8]) -> Result<(), Fault> {
        let name = format!("{file}.part");
        self.act("write in", || {
            self.write_named(&name, bytes)?;
            fs::rename(self.folder.join(&name), self.path_of(file)).and_then(|()| self.sync())
        })
    }

    /// Takes, reverts to or deletes the copies for a snapshot. A revert leaves alone what the snapshot has no copy of.
    pub fn snapshot(&self, verb: Verb, tag: u64) -> Result<(), Fault> {
        for part in Part::ALL {
            let (current, copy) = (part.into(), StateFile { part, snapshot: Some(tag) });
            let (from, to) = match verb {
                Verb::Take => (current, copy),
                Verb::Revert => (copy, current),
                Verb::Delete => {
                    self.act("tidy", || remove(&self.path_of(copy)))?;
                    continue;
                }
            };
            if let Some(bytes) = self.read(from)? {
                self.write(to, &bytes)?;
            }
        }
        Ok(())
    }

    /// Completes the copies for a snapshot with what the guest still has in its VM's folder.
    pub fn snapshot_unmoved(&self, vm_folder: &Self, tag: u64) -> Result<(), Fault> {
        self.copy_missing(vm_folder, Some(tag))
    }

    /// Copies here each part that is missing here. What is here already is newer, and stays.
    pub fn fill_from(&self, other: &Self) -> Result<(), Fault> {
        self.copy_missing(other, None)
    }

    fn copy_missing(&self, other: &Self, snapshot: Option<u64>) -> Result<(), Fault> {
        for part in Part::ALL {
            if self.read(part.into())?.is_none()
                && let Some(bytes) = other.read(part.into())?
            {
                self.write(StateFile { part, snapshot }, &bytes)?;
            }
        }
        Ok(())
    }

    /// Copies here every file of another folder, with the copies for snapshots.
    pub(crate) fn copy_all(&self, other: &Self) -> Result<(), Fault> {
        for (file, _) in other.open_all()? {
            other.read(file)?.map_or(Ok(()), |bytes| self.write(file, &bytes))?;
        }
        Ok(())
    }

    /// Removes each part, and keeps the copies for snapshots.
    fn clear(&self) -> Result<(), Fault> {
        let files = Part::ALL.map(|part| self.path_of(part.into()));
        self.act("tidy", || {
            files
                .iter()
                .filter(|file| file.exists())
                .try_for_each(|file| remove(file).and_then(|()| self.sync()))
        })
    }

    /// Brings here what a guest has left elsewhere on this node: in its VM's folder, or beside a volume that the VM has
    /// dropped since.
    pub fn gather(&self, vm_folder: &Path) -> Result<(), Fault> {
        if self.is_beside_a_volume() {
            let unmoved = Self::in_vm_folder(vm_folder.to_owned(), self.account);
            self.fill_from(&unmoved).and_then(|()| unmoved.clear())?;
        }
        if let Ok(folder) = fs::read_link(vm_folder.join(LAST_USED)) {
            self.fill_from(&Self { folder, home: Home::LocalVolume, account: self.account })?;
        }
        self.note_use(vm_folder)
    }

    /// Records in a VM's folder that its guest has this state, for [`Self::gather`].
    pub fn note_use(&self, vm_folder: &Path) -> Result<(), Fault> {
        let link = vm_folder.join(LAST_USED);
        remove(&link)
            .and_then(|()| if self.is_beside_a_volume() { symlink(&self.folder, &link) } else { Ok(()) })
            .map_err(failed("write", &link))
    }

    /// Moves here what a revert or a restore has put beside a volume, in place of what is here.
    pub fn take_back(&self, restored: &Self) -> Result<(), Fault> {
        for file in Part::ALL.map(StateFile::from) {
            if let Some(bytes) = restored.read(file)? {
                self.write(file, &bytes)?;
            }
        }
        restored.clear()
    }

    /// Gives a guest its first variables if it has none. Returns the firmware's code that goes with them.
    pub fn prepare_variables(&self, secure_boot: bool) -> Result<PathBuf, Fault> {
        let file = Part::variables(secure_boot).into();
        let length =
            self.act("read", || unless_missing(fs::metadata(self.path_of(file))))?.map(|own| own.len());
        let firmware = Uefi::choose(secure_boot, length)?;
        if length.is_none() {
            self.write(file, &fs::read(&firmware.template).map_err(failed("read", &firmware.template))?)?;
        }
        Ok(firmware.code)
    }

    /// Returns the file for the emulator of a QEMU that is about to be launched under `epoch`.
    pub fn prepare_tpm(&self, epoch: Epoch) -> Result<PathBuf, Fault> {
        let stored = self.read(Part::Tpm.into())?;
        let state = as_single_file(stored.clone().unwrap_or_default());
        if !self.is_shared() {
            if stored.as_ref() != Some(&state) {
                self.write(Part::Tpm.into(), &state)?;
            }
            return Ok(self.path_of(Part::Tpm.into()));
        }
        let draft = format!("{TPM_DRAFT_PREFIX}{epoch}");
        self.act("write in", || self.write_named(&draft, &state))?;
        Ok(self.folder.join(draft))
    }

    /// Removes the drafts of launches that were never released, up to those of `epoch`. None of them can be committed then.
    pub fn discard_tpm_drafts(&self, epoch: Epoch) -> Result<(), Fault> {
        let is_over = |name: &String| {
            name.strip_prefix(TPM_DRAFT_PREFIX)
                .and_then(|own| own.parse().ok())
                .is_some_and(|own| Epoch(own) <= epoch)
        };
        self.act("tidy", || {
            self.names()?.into_iter().filter(is_over).try_for_each(|name| remove(&self.folder.join(name)))
        })
    }

    /// Makes the draft of `epoch` the state, if there is one.
    pub fn commit_tpm(&self, epoch: Epoch) -> Result<(), Fault> {
        let draft = self.folder.join(format!("{TPM_DRAFT_PREFIX}{epoch}"));
        self.act("write in", || {
            unless_missing(fs::rename(draft, self.path_of(Part::Tpm.into())))?
                .map_or(Ok(()), |()| self.sync())
        })
    }
}
