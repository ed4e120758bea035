//! The scheduler, the nodes, and the network between them, a tick at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use hostler_agent::plan::Action;
use hostler_agent::stored::{Desired, Entry, holdings};
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{
    ApiError, ErrorCode, Heartbeat, Holdings, HostClaim, JoinRequest, NewToken, Outcome,
};
use hostler_drivers::Fault;
use hostler_drivers::vm::Operation;
use hostler_model::assigned::{Assignment, Verb};
use hostler_model::capability::Capabilities;
use hostler_model::node::{Capacity, Facts};
use hostler_model::value::{ByteSize, Id, Secret};
use hostler_scheduler::records::Settings;
use hostler_scheduler::store::Store;
use hostler_scheduler::{Cluster, Command, Config, Core, Credential};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::agent::{Agent, Running};
use crate::clone::SecondHost;
use crate::hosts::{Hosts, Sabotage};
use crate::schedulers::{Deposed, Memory};
use crate::transfer::{Ends, Stage};

pub const TICK: Duration = Duration::from_millis(500);
const TICKS_PER_BEAT: u32 = 2;

/// How often each thing of note has happened.
pub type Tally = BTreeMap<&'static str, u64>;
pub const MILESTONES: [&str; 26] = [
    "a move of a rebalance",
    "a removal",
    "a removal by force",
    "a handover on a network",
    "a disk move under a guest",
    "a disk move at rest",
    "a disk move that broke off",
    "a restart at a disk's switch",
    "a snapshot",
    "a revert",
    "a revert that failed, and is tried again",
    "a label edit",
    "a clone that is refused",
    "a handover",
    "an abort",
    "a refusal",
    "a failover",
    "a lost lock",
    "a transfer that broke off",
    "a restart in mid-transfer",
    "a change of leader",
    "an assignment from a former leader",
    "a restore",
    "a restore in mid-move",
    "a restore without some node",
    "a VM that a restore has found elsewhere",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Membership {
    Member,
    /// Its host is still on.
    Removed,
    Gone,
}

pub struct Node {
    pub id: Id,
    pub membership: Membership,
    key: Fingerprint,
    pub facts: Facts,
    pub agent: Option<Agent>,
    pub stored: Option<Desired>,
    /// How far its monotonic clock is ahead.
    skew: Duration,
    /// Whether its packets reach the scheduler, the scheduler's reach it, and it can talk to other nodes.
    pub is_heard: bool,
    pub hears: bool,
    pub has_peers: bool,
}

pub enum Message {
    Beat(Box<Heartbeat>),
    Assigned(Box<Assignment>),
    Holdings(Box<Holdings>),
}

pub struct World {
    pub random: StdRng,
    pub core: Option<Core>,
    /// A leader that has been replaced, and does not know.
    pub former: Option<Core>,
    pub store: Memory,
    pub backups: Vec<Vec<u8>>,
    /// What a restore may leave on the hosts without a record.
    pub unknowable: BTreeSet<Id>,
    config: Config,
    pub nodes: Vec<Node>,
    pub hosts: Hosts,
    pub second_host: Option<SecondHost>,
    /// Each with the tick at which it arrives, and its node.
    pub in_flight: Vec<(u32, usize, Message)>,
    /// The chance that a message is lost, and likewise that it is late, or comes twice.
    pub unreliability: f64,
    /// Each VM has a NIC.
    pub has_network: bool,
    began: Instant,
    pub ticks: u32,
    pub tally: Tally,
    is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, sabotage: Sabotage, is_verbose: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (count, began) = (random.random_range(2..=4), Instant::now());
        let config = Config { unreachable_after_seconds: 5.try_into().unwrap(), ..Config::default() };
        let cluster = Cluster::new(Settings::new(Id::from_random(1), String::new(), Secret::new("")));
        let mut world = Self {
            core: Some(Core::new(cluster, &config, StdRng::from_rng(&mut random), began)),
            former: None,
            store: Memory::default(),
            backups: Vec::new(),
            unknowable: BTreeSet::new(),
            nodes: Vec::new(),
            hosts: Hosts::new(count, sabotage),
            second_host: None,
            in_flight: Vec::new(),
            unreliability: 0.0,
            has_network: (5..11).contains(&(seed % 13)),
            ticks: 0,
            tally: Tally::new(),
            random,
            config,
            began,
            is_verbose,
        };
        let credential = Credential::new("token", "secret");
        world
            .execute(Command::CreateToken {
                credential: &credential,
                options: &NewToken { uses: None, ..NewToken::default() },
            })
            .unwrap();
        for number in 0..count {
            let capacity = Capacity { cpus: 4, memory: ByteSize::gib(8), disk: ByteSize::gib(100) };
            let facts = Facts {
                capacity,
                address: Some(address(number)),
                migration_port: Some(1),
                // Some nodes keep records, and the others hold assignments of format 1.
                capabilities: if seed >> number & 1 == 0 { Capabilities::all() } else { Capabilities::NONE },
                ..Facts::default()
            };
            let (id, name) = (Id::from_random(100 + number as u128), format!("n{number}"));
            let (labels, taints, signing_request) = Default::default();
            let request = JoinRequest {
                name: name.parse().unwrap(),
                id: Some(id),
                signing_request,
                labels,
                taints,
                facts: facts.clone(),
            };
            world
                .execute(Command::Join {
                    credential: &credential,
                    request: &request,
                    key: Fingerprint::of(name.as_bytes()),
                })
                .unwrap();
            let skew = Duration::from_secs(world.random.random_range(0..100_000));
            world.nodes.push(Node {
                id,
                membership: Membership::Member,
                key: Fingerprint::of(name.as_bytes()),
                facts,
                agent: None,
                stored: None,
                skew,
                is_heard: true,
                hears: true,
                has_peers: true,
            });
            world.start_agent(number);
        }
        world
    }

    pub fn say(&self, what: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{:4} {what}", self.ticks);
        }
    }

    /// The nodes that have not been removed, with their hosts.
    pub fn members(&self) -> impl Iterator<Item = (&Node, &crate::hosts::SimulatedHost)> {
        self.nodes.iter().zip(&self.hosts.all).filter(|(node, _)| node.membership == Membership::Member)
    }

    pub fn now(&self) -> Instant {
        self.began + TICK * self.ticks
    }

    pub fn execute(&mut self, command: Command<'_>) -> Result<Outcome, ApiError> {
        let core = self.core.as_mut().ok_or_else(|| ApiError::new(ErrorCode::Unavailable, "it is down"))?;
        let outcome = core.execute(command);
        core.commit(&mut self.store).unwrap();
        outcome.inspect_err(|refusal| self.say(format_args!("REFUSED {}", refusal.detail)))
    }

    pub fn start_scheduler(&mut self) {
        if self.core.is_none() {
            let cluster = Cluster::load(self.store.load().unwrap()).unwrap().unwrap();
            self.core =
                Some(Core::new(cluster, &self.config, StdRng::from_rng(&mut self.random), self.now()));
        }
    }

    pub fn start_agent(&mut self, number: usize) {
        let (now, run, node) = (self.now(), Id::from_random(self.random.random()), &mut self.nodes[number]);
        if node.membership != Membership::Gone {
            node.agent.get_or_insert_with(|| Agent::start(node.stored.clone(), run, now + node.skew));
        }
    }

    pub fn kill_agent(&mut self, number: usize) {
        self.in_flight.retain(|(_, node, message)| *node != number || matches!(message, Message::Beat(_)));
        for Running { step, part, stage, .. } in
            self.nodes[number].agent.take().into_iter().flat_map(|agent| agent.running)
        {
            if stage >= Stage::Finish
                && step.action.parts().iter().any(|part| matches!(part, Action::MoveDisk(_)))
            {
                self.count("a restart at a disk's switch");
            }
            if let Some(Action::Transfer(transfer)) = step.action.parts().get(part) {
                self.hosts
                    .break_off(transfer, &Ends { from: number, to: number_of(transfer.peer.address.ip()) });
                self.count("a restart in mid-transfer");
            }
        }
        self.hosts.all[number].qemus.retain(|_, qemu| !qemu.is_incoming);
    }

    /// Whether no message is late, and no step under way.
    pub fn is_quiet(&self) -> bool {
        self.in_flight.is_empty()
            && self.nodes.iter().flat_map(|node| &node.agent).all(|agent| agent.running.is_empty())
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn post(&mut self, node: usize, message: impl Fn() -> Message) {
        let copies = if self.random.random_bool(self.unreliability) { 2 } else { 1 };
        for _ in 0..copies {
            let delay =
                if self.random.random_bool(self.unreliability) { self.random.random_range(1..30) } else { 0 };
            if !self.random.random_bool(self.unreliability) {
                self.in_flight.push((self.ticks + delay, node, message()));
            }
        }
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        (0..self.nodes.len()).for_each(|number| self.run_agent(number));
        self.run_second_host();
        let (now, ticks) = (self.now(), self.ticks);
        for (_, number, message) in self.in_flight.extract_if(.., |(at, ..)| *at <= ticks).collect::<Vec<_>>()
        {
            let node = &mut self.nodes[number];
            match (message, &mut self.core, &mut node.agent) {
                (Message::Assigned(assignment), _, Some(agent)) => agent.accept(*assignment),
                (Message::Holdings(holdings), Some(core), _) => {
                    drop(core.take_holdings(node.id, node.key, *holdings))
                }
                (Message::Beat(beat), Some(core), agent) if node.membership == Membership::Member => {
                    self.former
                        .iter_mut()
                        .for_each(|former| drop(former.heartbeat(node.id, (*beat).clone(), now)));
                    core.check_host(
                        node.id,
                        Some(HostClaim { id: node.id, is_copy: false }),
                        address(number),
                        now,
                    )
                    .unwrap();
                    let resend = core.heartbeat(node.id, *beat, now).unwrap().resend;
                    agent.iter_mut().for_each(|agent| agent.must_send |= resend);
                }
                _ => {}
            }
        }
        if let Some(former) = &mut self.former {
            former.tick(now).unwrap();
            drop(former.commit(&mut Deposed));
        }
        if let Some(core) = &mut self.core {
            core.tick(now).unwrap();
            let before = core.cluster.stored_revision();
            core.commit(&mut self.store).unwrap();
            if self.is_verbose && before != core.cluster.revision() {
                let moves: Vec<_> = core
                    .cluster
                    .moves()
                    .map(|migration| {
                        format!(
                            "{} of {} to {}: {:?} {:?}",
                            migration.id, migration.subject, migration.to, migration.cause, migration.stage
                        )
                    })
                    .collect();
                let nodes: Vec<_> = core.cluster.nodes().map(|node| &node.condition).collect();
                println!("{ticks:4} scheduler: {nodes:?} {moves:#?}");
            }
        }
        self.hosts.tick();
    }

    fn run_agent(&mut self, number: usize) {
        let Some(mut agent) = self.nodes[number].agent.take() else { return };
        let now = self.now() + self.nodes[number].skew;
        for mut running in std::mem::take(&mut agent.running) {
            match self.work(number, &agent, &mut running) {
                Some(result) => agent.ended(&running.step, result, now),
                None => agent.running.push(running),
            }
        }
        agent.wire(&mut self.hosts, number, || self.random.random_bool(0.6));
        agent.notice(&self.hosts, number);
        agent.look(&self.hosts, number, now, || self.random.random_bool(0.8));
        let node = &mut self.nodes[number];
        agent.pass(&self.hosts, number, &mut node.stored, &node.facts, now);
        let (id, key, is_heard, hears) = (node.id, node.key, node.is_heard, node.hears);
        if node.membership == Membership::Removed {
            let is_told = holdings(agent.desired.as_ref(), &BTreeMap::new()).is_disowned;
            let desired = agent.desired.as_ref().filter(|_| is_heard && hears && !is_told);
            if let Some(Ok(disowned)) = desired.map(Desired::disowned) {
                agent.disown(disowned);
            }
            node.agent = Some(agent);
            return;
        }
        if is_heard && (agent.must_send || self.ticks.is_multiple_of(TICKS_PER_BEAT)) {
            // Without an answer, it sends the whole report each time.
            let report = agent.beat.report.as_ref().filter(|_| agent.must_send || !hears);
            self.post(number, || {
                Message::Beat(Box::new(Heartbeat::new(agent.beat.run, agent.beat.sequence, report.cloned())))
            });
            agent.must_send = false;
        }
        if let Some(former) =
            self.former.as_ref().filter(|former| hears && former.check_surveyed(id, key).is_ok())
            && self.random.random_bool(0.1)
        {
            let assignment = assignment_of(&former.cluster, id);
            self.post(number, || Message::Assigned(Box::new(assignment.clone())));
            self.count("an assignment from a former leader");
        }
        let refusal = self.core.as_ref().and_then(|core| core.check_surveyed(id, key).err());
        if is_heard
            && hears
            && refusal.as_ref().is_some_and(|refusal| refusal.code == ErrorCode::NeedsHoldings)
        {
            let held = holdings(agent.desired.as_ref(), &self.hosts.all[number].ledger);
            self.post(number, || Message::Holdings(Box::new(held.clone())));
        }
        let cut_off_since = match self
            .core
            .as_mut()
            .filter(|_| is_heard && hears && refusal.is_none())
            .map(|core| (*core.watch_assignment(id).borrow(), &core.cluster))
        {
            None => agent.observed.cut_off_since.or(Some(now)),
            Some((changed, _)) if changed <= agent.after => None,
            Some((_, cluster)) => {
                let assignment = assignment_of(cluster, id);
                self.post(number, || Message::Assigned(Box::new(assignment.clone())));
                agent.observed.cut_off_since
            }
        };
        agent.must_plan |=
            std::mem::replace(&mut agent.observed.cut_off_since, cut_off_since) != cut_off_since;
        self.nodes[number].agent = Some(agent);
    }

    /// Takes a step forward by some of its parts, and returns its result once it has one.
    fn work(&mut self, number: usize, agent: &Agent, running: &mut Running) -> Option<Result<(), Fault>> {
        while let Some(part) = running.step.action.parts().get(running.part) {
            if self.hosts.hangs(number, part) || self.random.random_bool(0.3) {
                return None;
            }
            let result = match part {
                Action::Transfer(transfer) => {
                    let ends = Ends { from: number, to: number_of(transfer.peer.address.ip()) };
                    let peer = &self.nodes[ends.to];
                    let is_joined = peer.has_peers
                        && self.nodes[number].has_peers
                        && agent.sending.contains(&transfer.peer.migration);
                    let arrival = peer
                        .agent
                        .as_ref()
                        .filter(|_| is_joined)
                        .and_then(|peer| peer.arrivals.get(&transfer.peer.migration));
                    match self.hosts.advance(transfer, running.stage, &ends, arrival) {
                        Ok(Stage::Done) => Ok(()),
                        Ok(stage) => {
                            running.stage = stage;
                            continue;
                        }
                        Err(fault) => Err(fault),
                    }
                }
                Action::MoveDisk(work)
                    if running.stage <= Stage::Prepare && !agent.sending.contains(&work.id) =>
                {
                    Err(Fault::passing("it was called off"))
                }
                Action::MoveDisk(work) => match self.hosts.move_disk(number, work, running.stage) {
                    Ok(Stage::Done) => Ok(()),
                    Ok(stage) => {
                        running.stage = stage;
                        continue;
                    }
                    Err(fault) => Err(fault),
                },
                Action::NotifyHandover(peer) => {
                    let is_sent =
                        self.nodes[number].has_peers && !self.random.random_bool(self.unreliability);
                    let node = &mut self.nodes[number_of(peer.address.ip())];
                    if let Some(told) = node.agent.as_mut().filter(|told| {
                        is_sent && node.has_peers && told.arrivals.contains_key(&peer.migration)
                    }) {
                        told.must_plan |= told.observed.handed_over.insert(peer.migration);
                    }
                    Ok(())
                }
                _ => self.hosts.perform(number, part, running.is_shutdown),
            };
            self.say(format_args!("n{number}: {part} {result:?}"));
            match (part, &result) {
                (Action::Transfer(_), Err(_)) => self.count("a transfer that broke off"),
                (Action::MoveDisk(_), Err(_)) => self.count("a disk move that broke off"),
                (Action::MoveDisk(work), _) if work.live.is_some() => self.count("a disk move under a guest"),
                (Action::MoveDisk(_), _) => self.count("a disk move at rest"),
                (Action::Snapshot(work), _) => match (work.task.verb, &result) {
                    (Verb::Take, Ok(())) => self.count("a snapshot"),
                    (Verb::Revert, Ok(())) => self.count("a revert"),
                    (Verb::Revert, Err(_)) => self.count("a revert that failed, and is tried again"),
                    _ => {}
                },
                (Action::Record(_, Entry::HandedOver), Ok(())) if self.has_network => {
                    self.count("a handover on a network")
                }
                (Action::Record(_, Entry::HandedOver), Ok(())) => self.count("a handover"),
                (Action::Record(_, Entry::Aborted(_)), Ok(())) => self.count("an abort"),
                (Action::Record(_, Entry::Refused), Ok(())) => self.count("a refusal"),
                (Action::Record(_, Entry::Received), Ok(())) if running.part > 0 => self.count("a failover"),
                (Action::Operate { operation: Operation::Recover { .. }, .. }, Ok(())) => {
                    self.count("a lost lock")
                }
                _ => {}
            }
            if result.is_err() {
                return Some(result);
            }
            running.part += 1;
        }
        Some(Ok(()))
    }
}

fn address(number: usize) -> IpAddr {
    Ipv4Addr::from_bits(number as u32).into()
}

fn number_of(address: IpAddr) -> usize {
    let IpAddr::V4(address) = address else { unreachable!() };
    address.to_bits() as usize
}

/// What the node reads from the scheduler's answer.
pub fn assignment_of(cluster: &Cluster, node: Id) -> Assignment {
    serde_json::from_slice(&cluster.assignment_json(cluster.node(node).unwrap()).unwrap()).unwrap()
}
