//! What the drivers would find: files, locks and QEMUs. This is also where the guarantees are checked.

use std::collections::{BTreeMap, BTreeSet};

use hostler_agent::plan::{Action, Hypervisor};
use hostler_agent::stored::Entry;
use hostler_drivers::Fault;
use hostler_drivers::vm::{Definition, DeviceModels, Domain, DomainHardware, Operation, RunState};
use hostler_drivers::volume::{DiskSource, Pool, Stored, Survey, outclaimed};
use hostler_model::assigned::{Epoch, Volume};
use hostler_model::node::Virtualization;
use hostler_model::value::{ByteSize, Id};

pub const SHARE: &str = "/nas";
/// In ticks. The share takes back the locks of a host that it has not heard for so long.
const LEASE: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    None,
    NoEpochCheck,
    NoHandoverRecord,
    NoHostCheck,
    NoPauseForSwitch,
}

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the message")]
pub enum Breach {
    RunsTwice(Id),
    FormerOwnerRuns(Id),
    /// A guest runs on a disk that lacks its writes, or the last full copy is gone.
    LostWrite(Id),
    /// A guest runs that has not seen the disk's latest writes.
    StaleGuest(Id),
    Remade(Id),
    /// A guest was ended that nobody had stopped, and no other node had claimed.
    Stopped(Id),
    /// A restore has left no record of a VM that has run, and that nobody has deleted.
    Forgotten(Id),
    /// A guest runs on disks of which only some have been reverted.
    TornRevert(Id),
    /// A second host with a copy of this node's state has taken a step.
    CloneActs(Id),
    /// A guest runs whose tap has been removed.
    LostTap(Id),
    SharedAddress(Id),
    Stuck(String),
}

#[derive(Clone, Debug)]
pub struct File {
    pub volume: Id,
    size: ByteSize,
    /// The number of the last write that it holds.
    pub data: u64,
    pub claim: Epoch,
    pub is_stray: bool,
    /// By their tags.
    pub snapshots: BTreeSet<u64>,
}

#[derive(Clone, Debug)]
pub struct Qemu {
    pub domain: Domain,
    /// The last write of each volume, as the guest remembers it.
    pub memory: BTreeMap<Id, u64>,
    /// It holds the write lock. One that is migrating only has its files open.
    pub is_active: bool,
    pub has_lost_locks: bool,
    /// It is the unfinished end of a migration, and goes with its connection.
    pub is_incoming: bool,
    /// The file that a block job is copying one of its disks to.
    pub mirror: Option<DiskSource>,
}

#[derive(Default)]
pub struct SimulatedHost {
    pub files: BTreeMap<DiskSource, File>,
    pub qemus: BTreeMap<Id, Qemu>,
    pub ledger: BTreeMap<Id, Entry>,
    /// What its agent has last wired, and the names of the taps that exist.
    pub wiring: hostler_drivers::network::Wiring,
    pub taps: BTreeSet<String>,
    /// For how many ticks it has not reached the share.
    pub share_cut: Option<u32>,
    pub is_full: bool,
    pub is_blind: bool,
}

pub struct Hosts {
    pub all: Vec<SimulatedHost>,
    pub share: BTreeMap<DiskSource, File>,
    pub sabotage: Sabotage,
    /// By volume, the last write that its guest has seen succeed.
    pub acknowledged: BTreeMap<Id, u64>,
    /// By volume and task, the write that a revert has counted as.
    pub reverts: BTreeMap<(Id, u64), u64>,
    pub half_reverted: BTreeSet<Id>,
    /// The tags of snapshots that a node deleted while it could not store that it was told to. A restore may list them.
    pub deleted_unstored: BTreeSet<u64>,
    /// By VM, the highest epoch that it has run under, and on which host.
    pub ran: BTreeMap<Id, (Epoch, usize)>,
    pub deleted: BTreeSet<Id>,
    /// Deleted volumes that a node has made blank afterwards, since its first try had hung on the share.
    pub litter: BTreeSet<Id>,
    /// The volumes that have been copied to another pool.
    pub moved: BTreeSet<Id>,
    pub launches: usize,
    /// A restore may have given out an address that a guest still has.
    pub may_share_addresses: bool,
    pub breach: Option<Breach>,
}

pub fn is_shared(source: &DiskSource) -> bool {
    let DiskSource::File(path) = source;
    path.as_os_str().as_encoded_bytes().starts_with(SHARE.as_bytes())
}

fn is_shared_pool(pool: &Pool) -> bool {
    pool.key().to_string().starts_with(SHARE)
}

impl Hosts {
    pub fn new(count: usize, sabotage: Sabotage) -> Self {
        // The last is for a clone.
        let all = (0..=count).map(|_| SimulatedHost::default()).collect();
        let (share, acknowledged, reverts, half_reverted, ran, deleted, litter) = Default::default();
        Self {
            all,
            share,
            sabotage,
            acknowledged,
            reverts,
            half_reverted,
            ran,
            deleted,
            litter,
            launches: 0,
            may_share_addresses: false,
            moved: BTreeSet::new(),
            deleted_unstored: BTreeSet::new(),
            breach: None,
        }
    }

    pub fn files(&mut self, host: usize, source: &DiskSource) -> &mut BTreeMap<DiskSource, File> {
        if is_shared(source) { &mut self.share } else { &mut self.all[host].files }
    }

    pub fn has_latest(&self, host: usize, volume: Id) -> bool {
        self.all[host]
            .files
            .values()
            .any(|file| (file.volume, Some(&file.data)) == (volume, self.acknowledged.get(&volume)))
    }

    /// The QEMUs whose locks on a file count.
    pub fn holders<'a>(
        &'a self,
        host: usize,
        source: &'a DiskSource,
    ) -> impl Iterator<Item = (usize, &'a Qemu)> {
        let hosts = self.all.iter().enumerate().filter(move |(other, _)| *other == host || is_shared(source));
        let qemus = hosts.flat_map(|(number, host)| host.qemus.values().map(move |qemu| (number, qemu)));
        qemus.filter(move |(_, qemu)| {
            !(qemu.has_lost_locks && is_shared(source))
                && qemu.domain.disks.iter().chain(&qemu.mirror).any(|disk| disk == source)
        })
    }

    pub fn hypervisor(&self, host: usize) -> Result<Hypervisor, Fault> {
        let domains = self.all[host].qemus.iter().map(|(id, qemu)| (*id, qemu.domain.clone())).collect();
        match self.all[host].is_blind {
            true => Err(Fault::passing("libvirt is away")),
            false => Ok(Hypervisor {
                virtualization: Ok(Virtualization::Kvm),
                domains,
                open_taps: self.all[host]
                    .qemus
                    .values()
                    .flat_map(|qemu| &qemu.domain.interfaces)
                    .map(|own| own.tap.clone())
                    .collect(),
                shut_down: BTreeMap::new(),
                at_quota: BTreeSet::new(),
                panics: BTreeMap::new(),
                devices: Vec::new(),
            }),
        }
    }

    pub fn survey(
        &self,
        host: usize,
        pool: &Pool,
        sources: impl Iterator<Item = DiskSource>,
    ) -> Result<Survey, Fault> {
        let on_share = is_shared_pool(pool);
        if on_share && self.all[host].share_cut.is_some() {
            return Err(Fault::passing("the share has not answered"));
        }
        let look = |source: DiskSource| {
            let file = if on_share { &self.share } else { &self.all[host].files }.get(&source);
            let is_locked = on_share && self.holders(host, &source).next().is_some();
            (
                source,
                Ok(file.map(|file| Stored {
                    size: file.size,
                    direct_io: true,
                    claim: file.claim,
                    is_locked,
                    ..Stored::default()
                })),
            )
        };
        Ok(Survey::Found {
            space: Default::default(),
            disks: sources.map(look).collect(),
            has_locks: true,
            room: ByteSize::default(),
            is_nearly_full: false,
        })
    }

    /// Whether the action would hang just now.
    pub fn hangs(&self, host: usize, action: &Action) -> bool {
        self.all[host].share_cut.is_some()
            && match action {
                Action::Create(pool, _) | Action::Erase(pool, _) | Action::Claim(pool, ..) => {
                    is_shared_pool(pool)
                }
                Action::Start(vm) => vm.disks.iter().any(|disk| is_shared(&disk.source)),
                Action::MoveDisk(_) => true,
                Action::Snapshot(work) => work
                    .open
                    .iter()
                    .flat_map(|(_, volumes)| volumes)
                    .chain(&work.closed)
                    .any(|(pool, _)| is_shared_pool(pool)),
                Action::Operate { vm, operation: Operation::Release, .. } => {
                    self.all[host].qemus.get(vm).is_some_and(|qemu| qemu.domain.disks.iter().any(is_shared))
                }
                _ => false,
            }
    }

    pub fn perform(&mut self, host: usize, action: &Action, is_shutdown: bool) -> Result<(), Fault> {
        match action {
            Action::Start(_) | Action::Operate { .. } if self.all[host].is_blind => {
                return Err(Fault::passing("libvirt is away"));
            }
            Action::Record(..) if self.all[host].is_full => return Err(Fault::passing("the disk is full")),
            Action::Record(_, Entry::HandedOver) if self.sabotage == Sabotage::NoHandoverRecord => {}
            Action::Claim(..) if self.sabotage == Sabotage::NoEpochCheck => {}
            Action::Record(migration, entry) if entry.may_follow(self.all[host].ledger.get(migration)) => {
                drop(self.all[host].ledger.insert(*migration, entry.clone()))
            }
            Action::Record(..) => return Err(Fault::passing("it has been settled otherwise")),
            Action::DropLedgerEntry(migration) => drop(self.all[host].ledger.remove(migration)),
            Action::Claim(pool, volume, epoch) => {
                let file = self
                    .share
                    .get_mut(&pool.source_of(volume))
                    .ok_or_else(|| Fault::passing("it is missing"))?;
                file.claim = file.claim.max(*epoch);
                if file.claim != *epoch {
                    return Err(outclaimed(volume));
                }
            }
            Action::Create(pool, volume) => self.create(host, pool.source_of(volume), volume),
            Action::Erase(pool, volume) => self.erase(host, &pool.source_of(volume))?,
            Action::Start(definition) => self.start(host, definition)?,
            Action::Snapshot(work) => self.snapshot(host, work)?,
            Action::Operate { vm, mark, operation } => {
                if self.all[host].qemus.get(vm).is_some_and(|qemu| qemu.domain.mark == Some(*mark)) {
                    self.operate(host, *vm, operation, is_shutdown)?;
                }
            }
            Action::Forget { .. } | Action::MakeFolder(_) => {}
            other => panic!("nothing here calls for {other:?}"),
        }
        Ok(())
    }

    fn create(&mut self, host: usize, source: DiskSource, volume: &Volume) {
        if self.files(host, &source).contains_key(&source) {
            return;
        }
        // A first try that has hung on the share may leave a blank file where a moved volume once was.
        let is_first = volume.copy.is_zero() && !(is_shared(&source) && self.moved.contains(&volume.id));
        if is_first && self.acknowledged.insert(volume.id, 1).is_some() {
            match self.deleted.contains(&volume.id) {
                true => drop(self.litter.insert(volume.id)),
                false => self.breach = Some(Breach::Remade(volume.id)),
            }
        }
        let file = File {
            volume: volume.id,
            size: volume.size,
            data: is_first.into(),
            is_stray: volume.copy.is_zero() && !is_first,
            claim: Epoch::default(),
            snapshots: BTreeSet::new(),
        };
        self.files(host, &source).insert(source, file);
    }

    fn erase(&mut self, host: usize, source: &DiskSource) -> Result<(), Fault> {
        if self.holders(host, source).next().is_some() {
            return Err(Fault::passing("a VM has it open"));
        }
        let Some(File { volume, .. }) = self.files(host, source).remove(source) else { return Ok(()) };
        let mut copies = self.all.iter().flat_map(|host| host.files.values()).chain(self.share.values());
        // A move may make its blank copy before the source has made the volume.
        if self.acknowledged.contains_key(&volume)
            && !self.deleted.contains(&volume)
            && !copies.any(|file| (file.volume, Some(&file.data)) == (volume, self.acknowledged.get(&volume)))
        {
            self.breach = Some(Breach::LostWrite(volume));
        }
        Ok(())
    }

    fn start(&mut self, host: usize, definition: &Definition) -> Result<(), Fault> {
        let (vm, disks) =
            (&definition.vm, definition.disks.iter().map(|disk| disk.source.clone()).collect::<Vec<_>>());
        if self.all[host].qemus.contains_key(&vm.id) {
            return Err(Fault::lasting("it is already defined"));
        }
        let mut memory = BTreeMap::new();
        for source in &disks {
            if self.holders(host, source).any(|(_, other)| other.is_active) {
                return Err(Fault::locked("another QEMU has the lock"));
            }
            let file =
                self.files(host, source).get(source).ok_or_else(|| Fault::passing("a disk is missing"))?;
            memory.insert(file.volume, file.data);
        }
        let (mark, is_held) = (Some(definition.mark()), definition.is_held);
        let state = if is_held { RunState::Paused } else { RunState::Running };
        let domain = Domain {
            id: vm.id,
            name: String::new(),
            free_ports: vm.nics.iter().map(|nic| nic.slot).collect(),
            mark,
            state,
            is_held,
            vcpus: vm.hardware.vcpus,
            memory: vm.hardware.memory,
            disks,
            drives: Vec::new(),
            interfaces: self.plug(host, &definition.nics)?,
            hardware: DomainHardware { models: DeviceModels::of(vm), ..Default::default() },
        };
        self.all[host].qemus.insert(
            vm.id,
            Qemu { domain, memory, is_active: true, has_lost_locks: false, is_incoming: false, mirror: None },
        );
        self.launches += 1;
        self.write(host, vm.id);
        Ok(())
    }

    fn operate(
        &mut self,
        host: usize,
        vm: Id,
        operation: &Operation,
        is_shutdown: bool,
    ) -> Result<(), Fault> {
        let qemu = &self.all[host].qemus[&vm];
        match operation {
            Operation::Release => self.resume(host, vm)?,
            Operation::EndMirror(source) => self.end_mirror(host, vm, source)?,
            Operation::Unplug(mac) => {
                self.all[host].qemus.get_mut(&vm).unwrap().domain.interfaces.retain(|own| own.mac != *mac)
            }
            Operation::Plug(plug) => {
                let plugged = self.plug(host, std::slice::from_ref(plug))?;
                self.all[host].qemus.get_mut(&vm).unwrap().domain.interfaces.extend(plugged);
            }
            Operation::PressPower if qemu.domain.state != RunState::Running => {}
            Operation::PressPower | Operation::Destroy | Operation::Recover { .. } => {
                let can_fail_over = qemu.domain.disks.iter().all(is_shared);
                if !is_shutdown && qemu.domain.state == RunState::Running && !can_fail_over {
                    self.breach = Some(Breach::Stopped(vm));
                }
                self.all[host].qemus.remove(&vm);
            }
            other => panic!("nothing here calls for {other:?}"),
        }
        Ok(())
    }

    pub fn resume(&mut self, host: usize, vm: Id) -> Result<(), Fault> {
        let qemu = &self.all[host].qemus[&vm];
        let is_taken = |source: &DiskSource| {
            self.holders(host, source).any(|(other, qemu)| other != host && qemu.is_active)
        };
        if qemu.is_incoming || (!qemu.is_active && qemu.domain.disks.iter().any(is_taken)) {
            return Err(Fault::locked("another QEMU has the lock"));
        }
        let qemu = self.all[host].qemus.get_mut(&vm).unwrap();
        qemu.is_active = true;
        qemu.domain.state = RunState::Running;
        qemu.domain.is_held = false;
        self.write(host, vm);
        Ok(())
    }

    /// The guest writes once to each of its disks, if it is running and can.
    fn write(&mut self, host: usize, vm: Id) {
        let is_cut = self.all[host].share_cut.is_some();
        let qemu = self.all[host].qemus.get_mut(&vm).unwrap();
        if qemu.domain.state != RunState::Running || (is_cut && qemu.domain.disks.iter().any(is_shared)) {
            return;
        }
        if qemu.has_lost_locks {
            qemu.domain.state = RunState::PausedByDisk;
            return;
        }
        let epoch = qemu.domain.mark.unwrap().epoch;
        let latest = self.ran.entry(vm).or_insert((epoch, host));
        *latest = if epoch > latest.0 { (epoch, host) } else { *latest };
        // A host that could not store its latest epoch is still the owner under an earlier one.
        if latest.1 != host && !qemu.memory.keys().all(|volume| self.litter.contains(volume)) {
            self.breach = Some(Breach::FormerOwnerRuns(vm));
        }
        let SimulatedHost { qemus, files, .. } = &mut self.all[host];
        let qemu = qemus.get_mut(&vm).unwrap();
        for source in &qemu.domain.disks {
            let file = if is_shared(source) { self.share.get_mut(source) } else { files.get_mut(source) };
            let Some(file) = file else { continue };
            if self.half_reverted.contains(&file.volume) {
                self.breach.get_or_insert(Breach::TornRevert(vm));
            }
            if self.acknowledged.insert(file.volume, file.data + 1) != Some(file.data) {
                self.breach.get_or_insert(Breach::LostWrite(file.volume));
            } else if qemu.memory.insert(file.volume, file.data + 1) != Some(file.data) {
                self.breach.get_or_insert(Breach::StaleGuest(vm));
            }
            file.data += 1;
        }
    }

    pub fn tick(&mut self) {
        self.check_networks();
        let mut running = BTreeSet::new();
        for number in 0..self.all.len() {
            let host = &mut self.all[number];
            host.share_cut = host.share_cut.map(|ticks| ticks + 1);
            for qemu in host.qemus.values_mut().filter(|_| host.share_cut > Some(LEASE)) {
                qemu.has_lost_locks |= qemu.domain.disks.iter().any(is_shared);
            }
            for vm in host.qemus.keys().copied().collect::<Vec<_>>() {
                self.write(number, vm);
                // One without its locks is a ghost: it can write nothing.
                let qemu = &self.all[number].qemus[&vm];
                if qemu.domain.state == RunState::Running && !qemu.has_lost_locks && !running.insert(vm) {
                    self.breach.get_or_insert(Breach::RunsTwice(vm));
                }
            }
        }
    }
}
