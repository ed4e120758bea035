//! One seed: a few VMs, a stretch of faults and of an operator's doings, and then calm until all has converged.

use hostler_model::value::ProjectName;
use hostler_scheduler::records::{RequestId, Resource};
use rand::RngExt;

use crate::hosts::{Breach, SHARE, Sabotage};
use crate::world::{Tally, World};

const TICKS_OF_FAULTS: u32 = 160;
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
