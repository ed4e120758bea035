//! Indexes over what is assigned, observed and under way, so that a plan costs in line with the node's size.

use std::collections::{HashMap, HashSet};

use hostler_drivers::vm::{Domain, Operation};
use hostler_drivers::volume::DiskSource;
use hostler_model::assigned::{Assignment, Verb, Vm, Volume};
use hostler_model::value::Id;

use super::{Action, History, Observed, Setup};

#[derive(Default)]
pub(super) struct Lookup<'a> {
    pub vms: HashMap<Id, &'a Vm>,
    pub volumes: HashMap<Id, &'a Volume>,
    /// For each volume, the VM that lists it.
    pub users: HashMap<Id, &'a Vm>,
    /// For each open disk, the domain that has it open.
    pub holders: HashMap<&'a DiskSource, &'a Domain>,
    /// The disks that a step under way is handing to a QEMU.
    pub opening: HashSet<&'a DiskSource>,
    pub disks_to_erase: HashSet<DiskSource>,
    /// For each disk that is to go back to a snapshot, its volume.
    pub disks_to_revert: HashMap<DiskSource, Id>,
    /// The subjects that this plan has a step for.
    pub stepping: HashSet<Id>,
    /// The VMs and volumes that are being sent to another node, or to another pool.
    pub sending: HashSet<Id>,
    /// The jobs whose workers have to give way.
    pub cancelled: HashSet<Id>,
}

impl<'a> Lookup<'a> {
    pub fn new(
        setup: &Setup,
        assignment: &Assignment,
        (vms, volumes): (&[&'a Vm], &[&'a Volume]),
        observed: &'a Observed,
        history: &'a History,
    ) -> Self {
        let mut lookup = Self::default();
        for vm in vms {
            lookup.vms.entry(vm.id).or_insert(vm);
            for disk in &vm.disks {
                lookup.users.entry(disk.volume).or_insert(vm);
            }
        }
        for volume in volumes {
            lookup.volumes.entry(volume.id).or_insert(volume);
            let source = || setup.pool(assignment, volume.location).ok().map(|pool| pool.source_of(volume));
            if volume.erase {
                lookup.disks_to_erase.extend(source());
            }
            if volume.task.is_some_and(|task| task.verb == Verb::Revert) {
                lookup.disks_to_revert.extend(source().map(|source| (source, volume.id)));
            }
        }
        for domain in observed.hypervisor.iter().flatten().flat_map(|hypervisor| hypervisor.domains.values())
        {
            for source in &domain.disks {
                lookup.holders.entry(source).or_insert(domain);
            }
        }
        for action in history.busy.values() {
            lookup.note_sending(action);
            for part in action.parts() {
                match part {
                    Action::Start(vm) => lookup.opening.extend(vm.disks.iter().map(|disk| &disk.source)),
                    Action::Operate { operation: Operation::Attach(disk), .. } => {
                        lookup.opening.insert(&disk.source);
                    }
                    _ => {}
                }
            }
        }
        lookup
    }

    pub fn note_sending(&mut self, action: &Action) {
        if let Some(work) = action.moves_disk() {
            self.sending.extend(work.vm.into_iter().chain([work.from.1.id]));
        }
        if let Some(transfer) = action.transfers() {
            self.sending.extend(transfer.vm.as_ref().map(|(vm, _)| *vm));
            self.sending.extend(transfer.volumes.iter().map(|(_, volume)| volume.id));
        }
    }
}
