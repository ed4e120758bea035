//! What the loop tells the scheduler after each pass.

use hostler_api::wire::{Report, State};
use hostler_drivers::volume::{Pool, Survey};
use hostler_model::value::Id;

use super::Reconciler;
use crate::plan::Plan;

impl Reconciler {
    pub(super) fn report(&mut self, mut plan: Plan, revision: u64) -> Report {
        self.update_facts(&plan);
        self.note_quiesced(&mut plan);
        Report {
            revision,
            facts: self.facts.clone(),
            problem: self.problem(),
            statuses: plan.statuses,
            moves: plan.moves,
            tasks: plan.tasks,
            jobs: plan.jobs,
            erased: plan.erased,
            short_of_room: plan.short_of_room,
        }
    }

    fn note_quiesced(&self, plan: &mut Plan) {
        let mut quiesced = self.services.quiesced.lock();
        let volumes = || self.desired.iter().flat_map(|desired| &desired.assignment.volumes);
        quiesced
            .retain(|number| volumes().any(|volume| volume.task.is_some_and(|task| task.number == *number)));
        for end in plan.tasks.values_mut() {
            end.is_quiesced = end.failure.is_none() && quiesced.contains(&end.number);
        }
    }

    fn update_facts(&mut self, plan: &Plan) {
        if let Some(Ok(hypervisor)) = &self.observed.hypervisor {
            self.facts.unreserved_use = plan.unreserved_use;
            self.facts.foreign_guests.clone_from(&plan.foreign_guests);
            self.facts.devices.clear();
            for (class, _) in &hypervisor.devices {
                *self.facts.devices.entry(class.clone()).or_default() += 1;
            }
        }
        let pools = self.pools();
        let shares = || pools.iter().filter_map(|(location, pool)| Some((location.share()?, pool)));
        let is_ready =
            |share: &Id| plan.statuses.get(share).is_some_and(|status| status.state == State::Ready);
        let is_lockless = |pool: &Pool| {
            matches!(self.observed.pools.get(&pool.key()), Some(Ok(Survey::Found { has_locks: false, .. })))
        };
        self.facts.shares = shares().map(|(share, _)| share).filter(is_ready).collect();
        self.facts.lockless_shares =
            shares().filter(|(_, pool)| is_lockless(pool)).map(|(share, _)| share).collect();
        self.facts.address = self.observed.address;
        if let Some(machine) = &self.machine {
            machine.describe(&self.services.config, self.disk_space, &mut self.facts);
        }
        self.services.kernel.describe(&mut self.facts);
    }

    /// Why the node is `NotReady`, if it is.
    fn problem(&self) -> Option<String> {
        let of_libvirt = match &self.observed.hypervisor {
            Some(Ok(hypervisor)) => hypervisor.virtualization.as_ref().err(),
            Some(Err(fault)) => Some(fault),
            None => None,
        };
        let local_pool = self.observed.pools.get(&self.services.setup.local_pool().key());
        let of_disk = local_pool.and_then(|survey| survey.as_ref().err());
        of_libvirt.or(of_disk).or(self.store_fault.as_ref()).map(|fault| fault.message.clone())
    }
}
