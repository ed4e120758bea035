//! What the planner can ask the executor to do.

use std::fmt;
use std::path::PathBuf;

use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::vm::{Definition, Mark, Operation, Takeover};
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Epoch, Volume};
use hostler_model::value::Id;

use super::{CopyWork, DiskTransfer, DomainCopy, Peer, SnapshotWork, Transfer};
use crate::stored::Entry;

/// At most one step is under way for each subject.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub subject: Id,
    pub action: Action,
    /// The pool to look at afterwards; `None` for the domains.
    pub pool: Option<Pool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Start(Box<Definition>),
    Operate {
        vm: Id,
        mark: Mark,
        operation: Operation,
    },
    /// Removes the logs of a deleted VM.
    Forget {
        vm: Id,
        folder: PathBuf,
    },
    Create(Pool, Volume),
    /// Makes a volume from a snapshot of another.
    Copy(Box<CopyWork>),
    /// Succeeds when the new file has everything, synced. A running guest is then paused and held, on that file.
    MoveDisk(Box<DiskTransfer>),
    /// These three are the steps of an adoption. The last undoes the first.
    CopyDomain(Box<DomainCopy>),
    TakeDomain(Takeover),
    GiveDomainBack(Takeover),
    Grow(Pool, Volume),
    Erase(Pool, Volume),
    Snapshot(Box<SnapshotWork>),
    /// Sets room aside for deleting the volume's snapshots.
    Reserve(Pool, Volume),
    Mount(Pool),
    MakeFolder(Pool),
    RemoveFolder(Pool),
    /// Fails if a later epoch has claimed the volume.
    Claim(Pool, Volume, Epoch),
    /// Makes the TPM of the domain with this epoch the one whose state counts.
    CommitTpm(FirmwareState, Epoch),
    /// Fails if the move has another outcome.
    Record(Id, Entry),
    /// Drops the entry of a move that is over.
    DropLedgerEntry(Id),
    /// Succeeds when the destination has everything, synced, and no QEMU is left here.
    Transfer(Box<Transfer>),
    /// Tells the destination of the handover.
    NotifyHandover(Peer),
    /// Ends at the first that fails.
    InOrder(Vec<Action>),
}

impl Action {
    pub fn parts(&self) -> &[Self] {
        if let Self::InOrder(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    pub(super) fn starts(&self) -> Option<&Definition> {
        self.parts().iter().find_map(|part| if let Self::Start(vm) = part { Some(&**vm) } else { None })
    }

    pub(super) fn moves_disk(&self) -> Option<&DiskTransfer> {
        self.parts()
            .iter()
            .find_map(|part| if let Self::MoveDisk(work) = part { Some(&**work) } else { None })
    }

    pub(super) fn transfers(&self) -> Option<&Transfer> {
        self.parts()
            .iter()
            .find_map(|part| if let Self::Transfer(migration) = part { Some(&**migration) } else { None })
    }
}

/// For the log, since an action's `Debug` is too long.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(definition) => write!(f, "start vm \"{}\"", definition.vm.name),
            Self::Operate { vm, operation, .. } => match operation {
                Operation::PressPower => write!(f, "press the power button of vm {vm}"),
                Operation::Destroy => write!(f, "stop vm {vm} by force"),
                Operation::Pause => write!(f, "pause vm {vm}"),
                Operation::Resume | Operation::Release | Operation::Recover { .. } => {
                    write!(f, "resume vm {vm}")
                }
                Operation::Plug(plug) => write!(f, "plug {} into vm {vm}", plug.nic.mac),
                Operation::Unplug(mac) => write!(f, "unplug {mac} from vm {vm}"),
                Operation::Attach(disk) => write!(f, "plug {} into vm {vm}", disk.source),
                Operation::Detach(drive) => write!(f, "unplug {} from vm {vm}", drive.source),
                Operation::GrowDisk { source, size } => write!(f, "grow {source} to {size}"),
                Operation::LimitDisk { device, .. } => write!(f, "set the limit of {device} of vm {vm}"),
                Operation::ChangeCdrom { drive, image: None } => write!(f, "empty drive {drive} of vm {vm}"),
                Operation::ChangeCdrom { drive, image: Some(image) } => {
                    write!(f, "put {image} into drive {drive} of vm {vm}")
                }
                Operation::EndMirror(source) => write!(f, "stop copying {source}"),
                Operation::AddVcpus(vcpus) => write!(f, "raise vm {vm} to {vcpus} vCPUs"),
                Operation::AddMemory(memory) => write!(f, "raise vm {vm} to {memory}"),
            },
            Self::Forget { vm, .. } => write!(f, "remove the logs of vm {vm}"),
            Self::Create(_, volume) => write!(f, "create volume \"{}\"", volume.name),
            Self::Copy(work) => write!(f, "create volume \"{}\" as a copy", work.volume.name),
            Self::MoveDisk(work) => write!(f, "copy volume \"{}\" to {}", work.to.1.name, work.to.0.key()),
            Self::CopyDomain(work) => write!(f, "copy the disks of domain {}", work.takeover.vm),
            Self::TakeDomain(takeover) => write!(f, "take over domain {}", takeover.vm),
            Self::GiveDomainBack(takeover) => write!(f, "give domain {} back", takeover.vm),
            Self::Grow(_, volume) => write!(f, "grow volume \"{}\" to {}", volume.name, volume.size),
            Self::Erase(_, volume) => write!(f, "erase volume \"{}\"", volume.name),
            Self::Claim(_, volume, epoch) => write!(f, "claim volume \"{}\" for epoch {epoch}", volume.name),
            Self::CommitTpm(_, epoch) => write!(f, "commit the TPM state of epoch {epoch}"),
            Self::Snapshot(work) => {
                write!(f, "{} snapshot {}", format!("{:?}", work.task.verb).to_lowercase(), work.task.tag)
            }
            Self::Reserve(_, volume) => {
                write!(f, "set room aside for the snapshots of volume \"{}\"", volume.name)
            }
            Self::Record(migration, entry) => write!(f, "record {entry:?} for move {migration}"),
            Self::DropLedgerEntry(migration) => write!(f, "forget move {migration}"),
            Self::Transfer(transfer) => write!(f, "send to {}", transfer.peer.address),
            Self::NotifyHandover(peer) => write!(f, "tell {}", peer.address),
            Self::InOrder(parts) if parts.is_empty() => f.write_str("clear up"),
            Self::InOrder(parts) => {
                f.write_str(&parts.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Mount(pool) => write!(f, "mount the share of {}", pool.key()),
            Self::MakeFolder(pool) => write!(f, "create {}", pool.key()),
            Self::RemoveFolder(pool) => write!(f, "remove {}", pool.key()),
        }
    }
}
