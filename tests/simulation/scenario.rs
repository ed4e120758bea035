//! One seed: a few VMs, a stretch of faults and of an operator's doings, and then calm until all has converged.

use std::collections::BTreeSet;

use hostler_api::wire::{
    ApplyOptions, Cancellation, Deletion, DrainRequest, Erasure, Migration, NewSnapshot, NodeEdit,
    PowerChange, Switch, TaintRemoval, Target, VolumeMove,
};
use hostler_drivers::vm::RunState;
use hostler_model::assigned::Goal;
use hostler_model::kinds::Kind;
use hostler_model::node::Condition;
use hostler_model::request::RequestFile;
use hostler_model::value::{Id, Name, ProjectName, Reference, Taint};
use hostler_scheduler::Command;
use hostler_scheduler::moves::{Measurements, RealUse, Rebalancing};
use hostler_scheduler::records::{RequestId, Resource};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::hosts::{Breach, File, SHARE, Sabotage};
use crate::world::{Tally, World};

const TICKS_OF_FAULTS: u32 = 160;
/// Longer than the longest pause between two tries.
const TICKS_TO_CONVERGE: u32 = 1500;
/// Each request, with the disks of each of its VMs. The pair is bound by `same_host`.
const REQUESTS: [(&str, &[&[&str]]); 4] = [
    ("shared", &[&["nfs"]]),
    ("local", &[&["file"]]),
    ("mixed", &[&["file", "nfs"]]),
    ("pair", &[&["nfs"], &["nfs"]]),
];

pub fn run(seed: u64, sabotage: Sabotage, is_verbose: bool) -> Result<Tally, Breach> {
    let mut world = World::new(seed, sabotage, is_verbose);
    let network = if world.has_network { crate::networks::NETWORK } else { "" };
    let nas = format!(
        "{{id: nas, spec: [{{type: share, name: nas, path: {SHARE}}}, {{type: volume, name: spare, size: 1g}}, {network}]}}"
    );
    world.apply(&nas);
    let tolerated = [0, 2, 10][world.random.random_range(0..3)];
    let count = world.random.random_range(1..=REQUESTS.len());
    let first = world.random.random_range(0..REQUESTS.len());
    let mut requests: Vec<_> = REQUESTS.into_iter().cycle().skip(first).take(count).collect();
    let has_restores = seed % 3 == 1;
    let has_snapshots = seed % 7 < 3;
    let has_disk_moves = seed % 11 < 4;
    let has_rebalances = seed % 17 < 5;
    // A restore brings a removed node back, and a clone would speak for none.
    let has_removals = seed % 19 < 9 && !has_restores && seed % 5 != 2;
    if has_restores && world.random.random_bool(0.3) {
        world.back_up();
    }
    for request in &requests {
        world.apply(&world.request_text(*request, tolerated, "running"));
    }
    // Some seeds meet their first faults while the VMs are still being made.
    let is_outage = seed.is_multiple_of(10);
    if is_outage || world.random.random_bool(0.8) {
        world.converge()?;
    }
    let (launches, pace) = (world.hosts.launches, world.random.random_range(0.03..0.3));
    world.unreliability = if is_outage { 0.0 } else { [0.0, 0.05, 0.3][world.random.random_range(0..3)] };
    for _ in 0..TICKS_OF_FAULTS {
        match world.random.random_range(0..100) {
            0 => world.change_leader(),
            1 | 2 => world.former = None,
            3..6 if has_restores => world.back_up(),
            6 if has_restores => world.restore(),
            7..12 if has_restores && !is_outage => world.proceed(),
            12..20 if has_snapshots && !is_outage => world.work_on_snapshots(&requests),
            70..85 if has_snapshots && !is_outage => world.fill_disks_at_a_revert(),
            20 if seed % 5 == 2 => {
                let number = world.random.random_range(0..world.nodes.len());
                world.clone_node(number);
            }
            21..31 if has_disk_moves && !is_outage => world.move_a_disk(),
            31..60 if has_disk_moves && !is_outage => world.restart_agents_at_a_switch(),
            60..66 if has_rebalances && !is_outage => world.rebalance(),
            choice @ 66..70 if has_removals && !is_outage && requests.len() > 1 => {
                let number = world.random.random_range(0..world.nodes.len());
                // The last request is never deleted, and the operator does not bring back what was lost.
                let is_kept = |own: &Resource| own.owner.name.as_str() == requests[0].0;
                if !world.core.iter().any(|core| core.cluster.on_node(world.nodes[number].id).any(is_kept)) {
                    let lost = world.remove_node(number, choice < 68);
                    requests.retain(|request| !lost.iter().any(|name| name.as_str() == request.0));
                }
            }
            _ => {}
        }
        if is_outage {
            world.disturb_scheduler();
        } else if world.random.random_bool(pace) {
            world.disturb();
        } else if world.random.random_bool(0.08) {
            world.operate(&mut requests, tolerated);
        }
        world.tick();
        world.hosts.breach.take().map_or(Ok(()), Err)?;
    }
    world.unreliability = 0.0;
    world.former = None;
    world.second_host = None;
    world.start_scheduler();
    for number in 0..world.nodes.len() {
        world.heal(number);
    }
    world.outlast_restore(&requests.iter().map(|request| request.0).chain(["nas"]).collect::<Vec<_>>())?;
    (0..world.nodes.len()).for_each(|number| world.release(number));
    let texts: Vec<_> = requests
        .iter()
        .map(|request| (request.0, world.request_text(*request, tolerated, "running")))
        .collect();
    for (id, text) in texts.into_iter().chain([("nas", nas)]).filter(|_| has_restores) {
        if world.core.iter().any(|core| {
            core.cluster
                .request(&RequestId::new(ProjectName::DEFAULT, &id.parse().unwrap()))
                .is_some_and(|own| own.waiting.is_some())
        }) {
            world.until_accepted(|world| world.apply(&text))?;
        }
    }
    world.converge()?;
    if is_outage && world.hosts.launches != launches {
        return Err(Breach::Stopped(world.nodes[0].id));
    }
    Ok(world.tally)
}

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
    fn request_text(&self, request: (&str, &[&[&str]]), tolerated: u64, status: &str) -> String {
        request_text(request, tolerated, status, if self.has_network { "{network: net}" } else { "" })
    }

    /// Each time, other VMs are the busy ones.
    fn rebalance(&mut self) {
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
    fn apply(&mut self, text: &str) -> bool {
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
    fn until_accepted(&mut self, attempt: impl Fn(&mut Self) -> bool) -> Result<(), Breach> {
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

    fn heal(&mut self, number: usize) {
        let (node, host) = (&mut self.nodes[number], &mut self.hosts.all[number]);
        node.is_heard = true;
        node.hears = true;
        node.has_peers = true;
        host.share_cut = None;
        host.is_full = false;
        host.is_blind = false;
        self.start_agent(number);
    }

    /// Takes back an operator's cordon and taint.
    fn release(&mut self, number: usize) {
        let edit = NodeEdit { nodes: vec![node_name(number)], ..NodeEdit::default() };
        let remove_taints = vec![TaintRemoval { key: "repair".to_owned(), effect: None }];
        drop(self.execute(Command::EditNodes(&NodeEdit { remove_taints, ..edit.clone() })));
        drop(self.execute(Command::EditNodes(&NodeEdit { unschedulable: Some(false), ..edit })));
    }

    /// The scheduler dies or is cut off from all, and nothing else goes wrong.
    fn disturb_scheduler(&mut self) {
        match self.random.random_range(0..100) {
            0 => self.core = None,
            1 => self.nodes.iter_mut().for_each(|node| (node.is_heard, node.hears) = (false, false)),
            2 | 3 => self.start_scheduler(),
            4 => (0..self.nodes.len()).for_each(|number| self.heal(number)),
            _ => {}
        }
    }

    fn disturb(&mut self) {
        const FAULTS: [&str; 18] = [
            "kill",
            "restart",
            "crash",
            "reboot",
            "isolate",
            "cut",
            "mute",
            "deafen",
            "part",
            "share",
            "fill",
            "blind",
            "power off",
            "stop scheduler",
            "start scheduler",
            "heal",
            "heal",
            "heal",
        ];
        let (fault, number) = (
            FAULTS[self.random.random_range(0..FAULTS.len())],
            self.random.random_range(0..self.nodes.len()),
        );
        self.say(format_args!("FAULT {fault} n{number}"));
        if matches!(fault, "kill" | "restart" | "crash" | "reboot") {
            self.kill_agent(number);
        }
        let (node, host) = (&mut self.nodes[number], &mut self.hosts.all[number]);
        if matches!(fault, "isolate" | "cut") {
            node.is_heard = false;
            node.hears = false;
            node.has_peers = false;
        }
        match fault {
            "crash" | "reboot" => {
                host.qemus.clear();
                host.taps.clear();
                host.wiring = Default::default();
            }
            "cut" | "share" => host.share_cut = host.share_cut.or(Some(0)),
            "mute" => node.is_heard = false,
            "deafen" => node.hears = false,
            "part" => node.has_peers = false,
            "fill" => host.is_full = true,
            "blind" => host.is_blind = true,
            "power off" => host.qemus.retain(|_, qemu| qemu.domain.state != RunState::Running),
            "stop scheduler" => self.core = None,
            "start scheduler" | "heal" => self.start_scheduler(),
            _ => {}
        }
        match fault {
            "restart" | "reboot" => self.start_agent(number),
            "heal" => self.heal(number),
            _ => {}
        }
    }

    /// It leaves the VMs' power as it is, so that nothing but the label changes.
    fn edit_label(&mut self, request: (&str, &[&[&str]]), tolerated: u64) {
        let label = format!("labels: {{edited: '{}'}}", self.ticks);
        self.apply(&self.request_text(request, tolerated, "running").replace("status: running", &label));
        self.count("a label edit");
    }

    fn work_on_snapshots(&mut self, requests: &[(&str, &[&[&str]])]) {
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

    fn move_a_disk(&mut self) {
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

    /// The moment between a guest's switch to the new file and the record of that is short, and matters most.
    fn restart_agents_at_a_switch(&mut self) {
        for number in 0..self.nodes.len() {
            let mut qemus = self.hosts.all[number].qemus.values();
            if !self.hosts.moved.is_empty() && qemus.any(|qemu| qemu.domain.is_held && qemu.mirror.is_none())
            {
                self.say(format_args!("FAULT restart n{number}"));
                self.kill_agent(number);
                self.start_agent(number);
            }
        }
    }

    /// A node starts a revert only once it has stored the order, so a disk that was full earlier never fails one.
    fn fill_disks_at_a_revert(&mut self) {
        for number in 0..self.nodes.len() {
            if self.nodes[number]
                .agent
                .as_ref()
                .is_some_and(|agent| !agent.observed.stored_reverts.is_empty())
            {
                self.say(format_args!("FAULT fill n{number}"));
                self.hosts.all[number].is_full = true;
            }
        }
    }

    fn operate(&mut self, requests: &mut Vec<(&str, &[&[&str]])>, tolerated: u64) {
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

    /// Waits until a restore has heard every node, and then does what its list of differences calls for.
    fn outlast_restore(&mut self, kept: &[&str]) -> Result<(), Breach> {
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
        let is_missing = |own: &Resource| {
            own.on_share().is_some()
                && own.is_made()
                && !own.may_be_gone()
                && !self.hosts.acknowledged.contains_key(&own.id)
        };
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

    fn converge(&mut self) -> Result<(), Breach> {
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

    fn tell_what_is_left(&self) {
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
                && host.files.values().chain(self.hosts.share.values()).any(lacks_one)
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
