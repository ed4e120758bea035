//! What must hold once the faults have ended.

use hostler_drivers::vm::RunState;
use hostler_model::assigned::Goal;
use hostler_model::kinds::Kind;
use hostler_model::node::Condition;
use hostler_model::value::Id;

use crate::hosts::{Breach, File};
use crate::world::World;

/// Longer than the longest pause between two tries.
pub const TICKS_TO_CONVERGE: u32 = 1500;

impl World {
    pub fn converge(&mut self) -> Result<(), Breach> {
        let mut calm = 0;
        for _ in 0..TICKS_TO_CONVERGE {
            self.tick();
            self.hosts.breach.take().map_or(Ok(()), Err)?;
            calm = if self.unfinished().is_none() { calm + 1 } else { 0 };
            if calm > 2 && self.is_quiet() {
                return Ok(());
            }
        }
        self.tell_what_is_left();
        Err(Breach::Stuck(self.unfinished().unwrap_or("it keeps changing").to_owned()))
    }

    pub fn tell_what_is_left(&self) {
        for own in self.core.iter().flat_map(|core| core.cluster.resources().values()) {
            self.say(format_args!("RECORD {own} {} on {:?}: {:?}", own.id, own.node, own.body));
        }
        for (number, host) in self.hosts.all.iter().enumerate() {
            let domains = Vec::from_iter(host.qemus.iter().map(|(vm, qemu)| (vm, qemu.domain.state)));
            self.say(format_args!("LEFT on n{number}: {domains:?} {:?} {:?}", host.files, host.ledger));
        }
        self.say(format_args!("LEFT on the share: {:?}", self.hosts.share));
    }

    /// The first thing that is not as the scheduler's records ask.
    fn unfinished(&self) -> Option<&'static str> {
        let cluster = &self.core.as_ref()?.cluster;
        if cluster.moves().next().is_some() {
            return Some("a move is left");
        }
        let all = || cluster.of_kind(Kind::Vm).chain(cluster.of_kind(Kind::Volume));
        if all().any(|resource| {
            resource.deleting
                || resource.node.is_none()
                || resource.halt().is_some()
                || resource.in_flight.is_some()
                || resource.task().is_some()
                || resource.disk_move().is_some()
        }) {
            return Some("something is not at rest");
        }
        if cluster.of_kind(Kind::Vm).any(|vm| hostler_scheduler::moves::is_split_from_group(cluster, vm)) {
            return Some("same_host does not hold");
        }
        let counts = |id: &Id| {
            cluster.resource(*id).is_some()
                || !(self.unknowable.contains(id) || self.hosts.litter.contains(id))
        };
        if !self.is_wired_as_recorded() {
            return Some("a node has other ports or tunnels than it should");
        }
        for (node, host) in self.members() {
            let wanted = cluster
                .on_node(node.id)
                .filter(|vm| vm.goal() == Some(Goal::Run))
                .map(|vm| (vm.id, RunState::Running, false));
            if !wanted.eq(host
                .qemus
                .values()
                .filter(|qemu| counts(&qemu.domain.id))
                .map(|qemu| (qemu.domain.id, qemu.domain.state, qemu.domain.is_held)))
            {
                return Some("a node runs other VMs than it should");
            }
            let wanted = cluster
                .on_node(node.id)
                .filter(|own| own.volume().is_some() && own.is_local())
                .map(|volume| volume.id);
            // A copy of which it was not known whether it is the last is never erased.
            let mut files: Vec<_> = host.files.values().map(|file| file.volume).filter(counts).collect();
            if self.tally.contains_key("a restore without some node") {
                files.dedup();
                files.retain(|id| {
                    cluster.resource(*id).is_some_and(|own| own.node == Some(node.id) && own.is_local())
                });
            }
            if !wanted.eq(files) || !host.ledger.is_empty() {
                return Some("a node has other files than it should");
            }
            if !node.agent.as_ref()?.finds_its_volumes(host, &self.hosts) {
                return Some("a record names a file that does not exist");
            }
            let kept_labels = |id: &Id| {
                let assignment = &node.stored.as_ref()?.assignment;
                match assignment.records.get(id) {
                    Some(record) => {
                        serde_json::from_str::<hostler_scheduler::records::Resource>(record.0.get())
                            .ok()
                            .map(|kept| (*kept.labels).clone())
                    }
                    None => assignment.origins.get(id).map(|kept| kept.labels.clone()),
                }
            };
            if cluster
                .on_node(node.id)
                .any(|own| own.vm().is_some() && kept_labels(&own.id).as_ref() != Some(&*own.labels))
            {
                return Some("a node has other labels than the scheduler");
            }
            let lacks_one = |file: &File| {
                let recorded = cluster
                    .resource(file.volume)
                    .filter(|own| own.node == Some(node.id))
                    .and_then(|own| own.snapshots());
                let is_unknowable =
                    |tag| self.tally.contains_key("a restore") && self.hosts.deleted_unstored.contains(tag);
                recorded.is_some_and(|own| {
                    own.all.iter().any(|one| {
                        // A deletion may fail when it is tried again, although its first try has worked.
                        one.is_taken
                            && one.failure.is_none()
                            && !file.snapshots.contains(&one.tag)
                            && !is_unknowable(&one.tag)
                    })
                })
            };
            if !self.tally.contains_key("a restore without some node")
                && host
                    .files
                    .values()
                    .chain(self.hosts.share.values())
                    .any(|file| !file.is_stray && lacks_one(file))
            {
                return Some("a file lacks a snapshot that is listed");
            }
            if cluster.node(node.id)?.condition != Condition::Ready {
                return Some("a node is not ready");
            }
        }
        let wanted =
            cluster.of_kind(Kind::Volume).filter(|volume| !volume.is_local()).map(|volume| volume.id);
        let files = self.hosts.share.values().filter(|file| !file.is_stray);
        (!wanted.eq(files.map(|file| file.volume).filter(counts)))
            .then_some("the share has other files than it should")
    }
}
