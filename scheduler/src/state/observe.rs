//! What a node's report changes in the store. Everything else in it is kept in memory only.

use hostler_api::wire::{Report, State};
use hostler_model::resource::{Kind, Power, Spec};
use hostler_model::value::Id;

use super::{Cluster, Condition, Node};

impl Cluster {
    pub(super) fn observe(&mut self, id: Id, report: &Report) {
        let Some(node) = self.node(id).filter(|node| !node.is_awaited()) else { return };
        let condition = match &report.problem {
            _ if report.revision > self.revision => Condition::NotReady(
                "it holds a newer assignment than the scheduler's store, which must have been put back; use `hostler restore` for that"
                    .to_owned(),
            ),
            Some(problem) => Condition::NotReady(problem.clone()),
            None => Condition::Ready,
        };
        let gained: Vec<_> = report.facts.shares.difference(&node.facts.shares).copied().collect();
        if (&node.facts, &node.condition) != (&report.facts, &condition) {
            self.put(Node { facts: report.facts.clone(), condition, ..node.clone() });
        }
        gained.into_iter().for_each(|share| self.adopt(share));

        self.follow_moves(id, report);
        report.tasks.iter().for_each(|(volume, end)| self.end_task(id, *volume, end));
        let mut gone = Vec::new();
        for (&reported, status) in &report.statuses {
            let Some(resource) = self.resource(reported) else { continue };
            let is_its_own = resource.node == Some(id);
            // A share has no creation on a node, so its report must be of the share as it is now.
            let is_heard = match resource.kind() {
                Kind::Vm | Kind::Volume => is_its_own && status.creation == Some(resource.creation),
                Kind::Share => {
                    report.revision >= resource.changed
                        && self.node(id).is_some_and(|node| self.uses_share(node, resource))
                }
                Kind::Nic | Kind::Network => false,
            };
            let has_other_locks =
                resource.hardware.as_ref().is_some_and(|hardware| hardware.locked.is_some());
            let may_be_gone = resource.may_be_gone() && report.revision >= resource.changed;
            match status.state {
                _ if !is_heard => {}
                State::Gone
                    if (resource.deleting || may_be_gone) && is_its_own && resource.in_flight.is_none() =>
                {
                    gone.push((resource.kind(), reported))
                }
                State::Stopped if status.shut_down.is_some_and(|boot| resource.heeds_shutdown(boot)) => {
                    self.edit(reported, |vm| {
                        if let Spec::Vm(spec) = &mut vm.spec {
                            spec.status = Power::Poweroff;
                        }
                    });
                }
                State::Ready if may_be_gone => self.edit(reported, |volume| volume.is_doubted = false),
                State::Running | State::Stopped
                    if has_other_locks
                        && status.lag.is_none_or(|lag| !lag.disks)
                        && report.revision >= resource.changed =>
                {
                    self.edit(reported, |vm| {
                        vm.hardware.iter_mut().for_each(|hardware| hardware.locked = None)
                    });
                }
                State::Ready if resource.kind() != Kind::Vm && !resource.made => {
                    self.edit(reported, |resource| (resource.made, resource.unmakeable) = (true, false));
                }
                state if resource.kind() == Kind::Volume && !resource.made => {
                    let unmakeable = state == State::Failed && report.revision >= resource.changed;
                    self.edit(reported, |volume| volume.unmakeable = unmakeable);
                }
                State::Blank if !resource.made && resource.node.is_none() => {
                    self.edit(reported, |share| share.node = Some(id));
                }
                _ => {}
            }
        }
        // Users first. A volume whose VM is not gone yet stays, and the node will say it again.
        gone.sort();
        for (_, resource) in gone.into_iter().rev() {
            if self.users_of(resource).next().is_none() {
                self.remove(resource);
            }
        }
    }

    pub(super) fn mark_silent(&mut self, id: Id) {
        if let Some(node) = self.node(id) {
            self.put(Node { condition: Condition::Unreachable, ..node.clone() });
        }
        let unmade = self
            .on_node(id)
            .filter(|resource| resource.kind() == Kind::Share && !resource.made && !resource.deleting);
        for share in unmade.map(|share| share.id).collect::<Vec<_>>() {
            self.edit(share, |share| share.node = None);
        }
    }
}
