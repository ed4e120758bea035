//! NoExecute. On a node that is heard, a VM whose time has come migrates; on a silent one, it fails over.

use hostler_api::wire::Outcome;
use hostler_model::assigned::Goal;
use hostler_model::placement::{UNREACHABLE_TAINT, tolerated_seconds};
use hostler_model::resource::Firmware;
use hostler_model::value::{Id, Taint};

use super::{Cause, Halt, Stage};
use crate::state::{Cluster, Node, Resource};

impl Cluster {
    /// `None` is for ever. A VM's own tolerations come before its request's.
    pub fn tolerated_seconds(&self, vm: &Resource, taint: &Taint) -> Option<u64> {
        let of_request =
            self.request(&vm.owner).into_iter().flat_map(|request| &request.annotations.tolerations);
        tolerated_seconds(vm.vm()?.annotations.tolerations.iter().chain(of_request), taint)
    }

    /// How long its node may be unreachable before it fails over, or why its own spec rules that out.
    fn own_failover<'a>(&'a self, resource: &'a Resource) -> Result<u64, Obstacle<'a>> {
        let vm = resource.vm().ok_or(Obstacle::Local(resource))?;
        if let Some(local) = self.all(vm.volumes.iter().copied()).find(|volume| volume.is_local()) {
            return Err(Obstacle::Local(local));
        }
        if vm.volumes.is_empty() {
            return Err(Obstacle::NoDisk);
        }
        if resource
            .hardware
            .as_ref()
            .is_some_and(|hardware| hardware.locked.as_ref().is_some_and(Vec::is_empty))
        {
            return Err(Obstacle::Swapped);
        }
        if vm.firmware == Firmware::Uefi {
            return Err(Obstacle::Uefi);
        }
        self.tolerated_seconds(resource, &Taint::no_execute(UNREACHABLE_TAINT)).ok_or(Obstacle::Tolerant)
    }

    pub(in crate::state) fn tolerates_silence(&self, vm: &Resource) -> Option<u64> {
        self.own_failover(vm).ok()
    }

    /// How long a VM's node may be unreachable before it fails over, or why it never would, wherever there is room.
    pub fn failover_after(&self, vm: &Resource) -> Result<u64, String> {
        let own = |member: &Resource| {
            let lockless = |share: &Id| {
                member
                    .node
                    .and_then(|node| self.node(node))
                    .is_some_and(|node| node.facts.lockless_shares.contains(share))
            };
            let share = self.members(member).filter_map(|volume| volume.volume()?.share).find(lockless);
            match share.and_then(|share| self.resource(share)) {
                Some(share) => Err(format!("{share} has no locks that other hosts see")),
                None => self.own_failover(member).map_err(|obstacle| obstacle.to_string()),
            }
        };
        let mut longest = own(vm)?;
        for group_member in self
            .group(vm)
            .into_iter()
            .filter(|group_member| group_member.id != vm.id && group_member.node == vm.node)
        {
            let why = |why| format!("same_host binds it to {group_member}, which cannot: {why}");
            longest = longest.max(own(group_member).map_err(why)?);
        }
        Ok(longest)
    }

    /// So many silent nodes point to the network, or to the scheduler itself.
    pub fn is_failover_paused(&self) -> bool {
        self.pauses_failover(self.nodes().filter(|node| node.is_silent()).count())
    }

    pub(super) fn pauses_failover(&self, silent: usize) -> bool {
        silent >= 3 && silent * 2 > self.nodes.len()
    }

    pub(in crate::state) fn evict(
        &mut self,
        node: Id,
        vms: &[Id],
        tainted: &[Id],
        failovers: usize,
    ) -> Outcome {
        let Some(node) = self.node(node).cloned() else { return Outcome::default() };
        if node.is_silent() {
            return self.fail_over(&node, vms, failovers);
        }
        let resting =
            self.all(vms.iter().copied()).filter(|vm| vm.node == Some(node.id) && vm.in_flight.is_none());
        let routes = self.reroute(&resting.map(|vm| vm.id).collect::<Vec<_>>(), &node, false);
        let moves = self.planned_moves(&routes);
        for route in &routes {
            self.take(route, Cause::Eviction, None);
            for vm in route.subjects.iter().filter(|vm| route.to.is_err() && tainted.contains(vm)) {
                self.edit(*vm, |vm| vm.halt = vm.halt.or(Some(Halt::Taint)));
            }
        }
        Outcome { moves, ..Outcome::default() }
    }

    fn fail_over(&mut self, node: &Node, due: &[Id], most: usize) -> Outcome {
        if self.is_failover_paused() {
            return Outcome::default();
        }
        // A stopped VM has no hurry, and goes only with its group.
        let is_due =
            |vm: &Resource| due.contains(&vm.id) || vm.goal() != Some(Goal::Run) || vm.node != Some(node.id);
        let can_go = |vm: &&Resource| {
            vm.node == Some(node.id)
                && vm.goal() == Some(Goal::Run)
                && self.failover_after(vm).is_ok()
                && self.group(vm).into_iter().all(is_due)
        };
        let (moving, resting): (Vec<_>, Vec<_>) =
            self.all(due.iter().copied()).filter(can_go).partition(|vm| vm.in_flight.is_some());
        let unclear = moving
            .iter()
            .filter_map(|vm| self.migration_of(vm))
            .filter(|migration| matches!(migration.stage, Stage::Sending(_) | Stage::Cancelling(_)));
        let unclear: Vec<_> = unclear.cloned().collect();
        let mut routes = self.reroute(&resting.iter().map(|vm| vm.id).collect::<Vec<_>>(), node, true);
        let mut begun = 0;
        routes.retain(|route| {
            let is_allowed = route.to.is_err() || begun < most;
            begun += if route.to.is_ok() { route.subjects.len() } else { 0 };
            is_allowed
        });
        let moves = self.planned_moves(&routes);
        unclear.iter().for_each(|migration| {
            self.set_stage(migration, Stage::Revoking(format!("{} is unreachable", node.name)))
        });
        routes.iter().for_each(|route| self.take(route, Cause::Failover, None));
        Outcome { moves, ..Outcome::default() }
    }

    /// The destination cannot say that it never ran the VM, so the VM is its own, and can fail over from there.
    pub(in crate::state) fn concede(&mut self, failover: Id) {
        let migration = self
            .moves
            .get(&failover)
            .filter(|migration| migration.cause == Cause::Failover && migration.stage.is_open());
        migration.cloned().into_iter().for_each(|migration| self.commit(&migration));
    }
}

enum Obstacle<'a> {
    Local(&'a Resource),
    NoDisk,
    Swapped,
    Uefi,
    Tolerant,
}

impl std::fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(volume) => write!(f, "{volume} is on its node's own disk"),
            Self::NoDisk => f.write_str("it has no volume, whose lock would keep it from running twice"),
            Self::Swapped => f.write_str("it holds the lock of none of its volumes until it is restarted"),
            Self::Uefi => f.write_str("its UEFI variables are on its node's own disk"),
            Self::Tolerant => write!(f, "it tolerates {UNREACHABLE_TAINT} for ever"),
        }
    }
}
