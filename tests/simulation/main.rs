//! The scheduler's core and the agent's planner, driven by a seed through faults, on imagined hosts.
//!
//! `HOSTLER_SEEDS=FROM..TO` chooses the seeds, and with one seed it prints what happens.
#![cfg(test)]

mod agent;
mod clone;
mod convergence;
mod faults;
mod hosts;
mod mirror;
mod networks;
mod operator;
mod removal;
mod scenario;
mod schedulers;
mod snapshots;
mod transfer;
mod world;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use hosts::{Breach, Sabotage};

/// A run goes on after a failure, since several seeds of one fault make it easier to find.
const MOST_FAILURES: usize = 50;

fn seeds() -> Range<u64> {
    let chosen = std::env::var("HOSTLER_SEEDS").unwrap_or_else(|_| "0..1000".to_owned());
    let (from, to) = chosen.split_once("..").expect("write HOSTLER_SEEDS as FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn no_seed_loses_a_write_or_runs_a_vm_twice_and_each_converges() {
    let (seeds, next, failures) = (seeds(), AtomicU64::new(seeds().start), Mutex::new(Vec::new()));
    let work = || {
        let mut seen = world::Tally::default();
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < seeds.end)
        {
            match scenario::run(seed, Sabotage::None, seeds.end - seeds.start == 1) {
                Ok(tally) => {
                    tally.into_iter().for_each(|(what, times)| *seen.entry(what).or_default() += times)
                }
                Err(breach) => {
                    let mut failures = failures.lock().unwrap();
                    failures.push(format!("HOSTLER_SEEDS={seed}..{}: {breach:?}", seed + 1));
                    if failures.len() >= MOST_FAILURES {
                        next.store(seeds.end, Ordering::Relaxed);
                    }
                }
            }
        }
        seen
    };
    let mut seen = world::Tally::default();
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        for (what, times) in workers.into_iter().flat_map(|worker| worker.join().expect("a seed has failed"))
        {
            *seen.entry(what).or_default() += times;
        }
    });
    println!("{seen:#?}");
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "these seeds have failed:\n{}", failures.join("\n"));
    // A simulation in which nothing happens would pass as well.
    for what in world::MILESTONES.into_iter().filter(|_| seeds.end - seeds.start >= 1000) {
        assert!(seen.contains_key(what), "no seed came to {what}");
    }
}

/// These are too rare for the default range. A change to the simulation's random choices gives them other stories.
#[test]
fn seeds_that_have_found_faults_pass() {
    for seed in [
        1708, 7926, 7954, 14473, 15472, 29638, 30636, 36472, 54376, 94591, 106394, 199885, 248974, 344191,
        377347, 400204, 423663, 452092, 458836, 477484, 522489, 587986, 631615, 740914, 752434, 775216,
        811165, 832933, 840187, 874006,
    ] {
        scenario::run(seed, Sabotage::None, false).unwrap();
    }
}

/// A sabotage can break other promises too, so this looks for a seed in which it breaks the expected one.
fn is_caught(sabotage: Sabotage, is_expected: fn(&Breach) -> bool) -> bool {
    (0..1000).any(|seed| scenario::run(seed, sabotage, false).is_err_and(|breach| is_expected(&breach)))
}

#[test]
fn without_the_epoch_check_a_former_owner_runs_again() {
    assert!(is_caught(Sabotage::NoEpochCheck, |breach| matches!(breach, Breach::FormerOwnerRuns(_))));
}

#[test]
fn without_the_handover_record_both_ends_run() {
    assert!(is_caught(Sabotage::NoHandoverRecord, |breach| matches!(
        breach,
        Breach::RunsTwice(_) | Breach::LostWrite(_) | Breach::FormerOwnerRuns(_)
    )));
}

#[test]
fn without_the_pause_at_its_switch_a_disk_move_loses_writes() {
    assert!(is_caught(Sabotage::NoPauseForSwitch, |breach| matches!(breach, Breach::LostWrite(_))));
}

#[test]
fn without_the_host_check_a_clone_acts_as_its_node() {
    assert!(is_caught(Sabotage::NoHostCheck, |breach| matches!(breach, Breach::CloneActs(_))));
}
