//! What an operator asks of the cluster.

use std::collections::BTreeSet;

use hostler_api::wire::{
    ApplyOptions, Cancellation, Deletion, DrainRequest, Erasure, Migration, NewSnapshot, NodeEdit,
    PowerChange, Switch, TaintRemoval, Target, VolumeMove,
};
use hostler_model::kinds::Kind;
use hostler_model::request::RequestFile;
use hostler_model::value::{Name, ProjectName, Reference, Taint};
use hostler_scheduler::Command;
use hostler_scheduler::moves::{Measurements, RealUse, Rebalancing};
use hostler_scheduler::records::{RequestId, Resource};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::convergence::TICKS_TO_CONVERGE;
use crate::hosts::Breach;
use crate::world::World;

fn request_text((id, vms): (&str, &[&[&str]]), tolerated: u64, status: &str, nics: &str) -> String {
    let vm = |(number, kinds): (usize, &&[&str])| {
        let volumes: Vec<_> = kinds.iter().map(|kind| format!("{{type: volume/{kind}, size: 1g}}")).collect();
        format!(
            "{{type: vm, name: {id}{number}, status: {status}, vcpus: 1, memory: 1g, nics: [{nics}], volumes: [{}]}}",
            volumes.join(", ")
        )
    };
    let tolerations = ["unreachable", "not-ready"]
        .map(|key| format!("{{key: hostler.io/{key}, effect: NoExecute, tolerationSeconds: {tolerated}}}"));
    let vms: Vec<_> = vms.iter().enumerate().map(vm).collect();
    format!(
        "{{id: {id}, annotations: {{same_host: {}, tolerations: [{}]}}, spec: [{}]}}",
        vms.len() > 1,
        tolerations.join(", "),
        vms.join(", ")
    )
}

fn node_name(number: usize) -> Reference {
    format!("n{number}").parse().unwrap()
}

impl World {
    pub fn request_text(&self, request: (&str, &[&[&str]]), tolerated: u64, status: &str) -> String {
        request_text(request, tolerated, status, if self.has_network { "{network: net}" } else { "" })
    }

    /// Each time, other VMs are the busy ones.
    pub fn rebalance(&mut self) {
        let vms: Vec<_> = self.core.iter().flat_map(|core| core.cluster.ids_of_kind(Kind::Vm)).collect();
        let busy = |vm| (vm, RealUse { millicores: self.random.random_range(0.0..1000.0), memory: 1e9 });
        let measured = Measurements { vms: vms.into_iter().map(busy).collect(), ..Measurements::default() };
        let order = Rebalancing {
            measured: &measured,
            resting: &Default::default(),
            most_moves: 3,
            bandwidth: None,
            dry_run: false,
        };
        for planned in self.execute(Command::Rebalance(&order)).into_iter().flat_map(|outcome| outcome.moves)
        {
            self.say(format_args!("REBALANCE {planned:?}"));
            self.count("a move of a rebalance");
        }
    }

    /// These two return whether it was accepted.
    pub fn apply(&mut self, text: &str) -> bool {
        let requests = RequestFile::parse(text.as_bytes()).unwrap().requests;
        self.execute(Command::Apply { requests: &requests, options: &ApplyOptions::default() }).is_ok()
    }

    pub fn delete(&mut self, id: Name) -> bool {
        let owned: Vec<_> = self
            .core
            .iter()
            .flat_map(|core| core.cluster.owned_by(&RequestId::new(ProjectName::DEFAULT, &id)))
            .map(|owned| owned.id)
            .collect();
        let deletion = Deletion {
            targets: vec![Target::Request { id }],
            erase: Some(Erasure::ANY.to_owned()),
            now: true,
        };
        let is_accepted = self.execute(Command::Delete(&deletion)).is_ok();
        self.hosts.deleted.extend(owned.into_iter().filter(|_| is_accepted));
        is_accepted
    }

    /// A request is refused while its node is not ready or its disk is moving, and the operator then tries again.
    pub fn until_accepted(&mut self, attempt: impl Fn(&mut Self) -> bool) -> Result<(), Breach> {
        for _ in 0..TICKS_TO_CONVERGE {
            if attempt(self) {
                return Ok(());
            }
            self.tick();
            self.hosts.breach.take().map_or(Ok(()), Err)?;
        }
        self.tell_what_is_left();
        Err(Breach::Stuck("a request is never accepted".to_owned()))
    }

    /// Takes back an operator's cordon and taint.
    pub fn release(&mut self, number: usize) {
        let edit = NodeEdit { nodes: vec![node_name(number)], ..NodeEdit::default() };
        let remove_taints = vec![TaintRemoval { key: "repair".to_owned(), effect: None }];
        drop(self.execute(Command::EditNodes(&NodeEdit { remove_taints, ..edit.clone() })));
        drop(self.execute(Command::EditNodes(&NodeEdit { unschedulable: Some(false), ..edit })));
    }

    /// It leaves the VMs' power as it is, so that nothing but the label changes.
    fn edit_label(&mut self, request: (&str, &[&[&str]]), tolerated: u64) {
        let label = format!("labels: {{edited: '{}'}}", self.ticks);
        self.apply(&self.request_text(request, tolerated, "running").replace("status: running", &label));
        self.count("a label edit");
    }

    pub fn work_on_snapshots(&mut self, requests: &[(&str, &[&[&str]])]) {
        let vm = format!("{}0", requests[self.random.random_range(0..requests.len())].0).parse().unwrap();
        let (snapshot, choice) =
            (["a", "b"][self.random.random_range(0..2)].parse().unwrap(), self.random.random_range(0..5));
        self.say(format_args!("SNAPSHOT {choice} {vm} {snapshot}"));
        let options = NewSnapshot { name: Some(Name::clone(&snapshot)), description: String::new() };
        drop(self.execute(match choice {
            0 | 1 => Command::TakeSnapshot { vm: &vm, options: &options },
            2 | 3 => Command::Revert { vm: &vm, snapshot: &snapshot, consent: Some(Erasure::ANY) },
            _ => Command::DeleteSnapshot { vm: &vm, snapshot: &snapshot },
        }));
    }

    pub fn move_a_disk(&mut self) {
        let volumes: Vec<_> = self
            .core
            .iter()
            .flat_map(|core| core.cluster.of_kind(Kind::Volume))
            .map(|own| (own.id, own.is_local(), own.destination().is_some()))
            .collect();
        let Some(&(id, is_local, is_on_its_way)) = volumes.choose(&mut self.random) else { return };
        let order = match is_on_its_way {
            true => VolumeMove { cancel: true, ..VolumeMove::default() },
            false => VolumeMove {
                share: is_local.then(|| "nas".parse().unwrap()),
                local: !is_local,
                cancel: false,
            },
        };
        self.say(format_args!("DISK {id} {order:?}"));
        drop(self.execute(Command::MoveVolume { volume: &Reference::Id(id), order: &order }));
    }

    pub fn operate(&mut self, requests: &mut Vec<(&str, &[&[&str]])>, tolerated: u64) {
        let (number, choice) =
            (self.random.random_range(0..self.nodes.len()), self.random.random_range(0..40));
        let index = self.random.random_range(0..requests.len());
        let (kind, name) = match self.random.random_bool(0.1) {
            true => (Kind::Volume, "spare".parse().unwrap()),
            false => (Kind::Vm, format!("{}0", requests[index].0).parse().unwrap()),
        };
        let (node, to) = (node_name(number), self.random.random_bool(0.5).then(|| node_name(number)));
        self.say(format_args!("OPERATOR {choice} {name} {node}"));
        match choice {
            0..16 => drop(self.execute(Command::Migrate(&Migration {
                kind,
                name,
                to,
                bandwidth: None,
                dry_run: false,
            }))),
            16..20 => drop(self.execute(Command::Cancel(&Cancellation { kind, name }))),
            20..25 => {
                let timeout_seconds = self.random.random_bool(0.3).then_some(3);
                let drain = DrainRequest {
                    node,
                    stop_unmovable: to.is_some(),
                    allow_restart: choice == 24,
                    ignore_foreign: false,
                    timeout_seconds,
                    bandwidth: None,
                    dry_run: false,
                };
                drop(self.execute(Command::Drain(&drain)));
            }
            25..28 => {
                let edit = NodeEdit {
                    nodes: vec![node],
                    taints: vec![Taint::no_execute("repair")],
                    ..NodeEdit::default()
                };
                drop(self.execute(Command::EditNodes(&edit)));
            }
            28..34 => self.release(number),
            34 => self.edit_label(requests[index], tolerated),
            35..39 => {
                self.apply(&self.request_text(
                    requests[index],
                    tolerated,
                    if choice < 37 { "poweroff" } else { "running" },
                ));
            }
            _ if requests.len() > 1
                && self.core.as_ref().is_some_and(|core| !core.cluster.is_restoring()) =>
            {
                let id = requests[index].0;
                let is_deleted = self.delete(id.parse().unwrap());
                requests.retain(|request| request.0 != id || !is_deleted);
            }
            _ => {}
        }
    }

    /// Whether a volume's record calls it made, although no host has made it.
    pub fn was_never_made(&self, volume: &Resource) -> bool {
        volume.is_made() && !self.hosts.acknowledged.contains_key(&volume.id)
    }

    /// Waits until a restore has heard every node, and then does what its list of differences calls for.
    pub fn outlast_restore(&mut self, kept: &[&str]) -> Result<(), Breach> {
        let is_open =
            |world: &Self| world.core.iter().any(|core| core.cluster.nodes().any(|node| node.is_awaited()));
        for _ in 0..TICKS_TO_CONVERGE {
            if is_open(self) {
                self.tick();
                self.hosts.breach.take().map_or(Ok(()), Err)?;
            }
        }
        let cluster = &self.core.as_ref().unwrap().cluster;
        let Some(restore) = cluster.restore() else { return Ok(()) };
        self.say(format_args!("{:#?}", restore.differences));
        let has_found_a_move =
            restore.differences.iter().any(|one| one.change == "moved" && one.object.starts_with("vm/"));
        let is_deleted = |id| self.hosts.deleted.contains(&id);
        if let Some(vm) =
            self.hosts.ran.keys().find(|vm| {
                !is_deleted(**vm) && !self.unknowable.contains(vm) && cluster.resource(**vm).is_none()
            })
        {
            return Err(Breach::Forgotten(*vm));
        }
        let all = || cluster.of_kind(Kind::Vm).chain(cluster.of_kind(Kind::Volume));
        // The operator looks at the disks of a VM that is doubted, and starts it or gives it up.
        let is_whole = |vm: &Resource| {
            let host = self.nodes.iter().position(|node| Some(node.id) == vm.node).unwrap();
            cluster
                .volumes_of(vm)
                .filter(|volume| volume.is_local())
                .all(|volume| self.hosts.has_latest(host, volume.id))
        };
        // A restore takes a destination's word that a volume was made, so one that never was is reported missing.
        let is_missing =
            |own: &Resource| own.on_share().is_some() && !own.may_be_gone() && self.was_never_made(own);
        let is_unwanted = |own: &&Resource| {
            is_deleted(own.id)
                || is_missing(own)
                || (own.node.is_none() && !kept.contains(&own.owner.name.as_str()))
                || (own.is_doubted_vm()
                    && own.vm().is_some()
                    && (own.owner.name.as_str() == "found" || !is_whole(own)))
        };
        let revived: BTreeSet<_> = all().filter(is_unwanted).map(|own| own.owner.clone()).collect();
        let doubted =
            cluster.of_kind(Kind::Vm).filter(|vm| vm.is_doubted_vm() && !revived.contains(&vm.owner));
        for vm in doubted.map(|vm| Reference::Id(vm.id)).collect::<Vec<_>>() {
            self.count("a VM that a restore has doubted");
            drop(self.execute(Command::Power {
                vm: &vm,
                change: PowerChange { action: Switch::Start, force: true },
            }));
        }
        for id in revived {
            // What no node has goes by itself, and may be all that the request had.
            let is_gone = |world: &Self| world.core.iter().all(|core| core.cluster.request(&id).is_none());
            self.until_accepted(|world| is_gone(world) || world.delete(id.name.clone()))?;
        }
        if has_found_a_move {
            self.count("a VM that a restore has found elsewhere");
        }
        Ok(())
    }
}
