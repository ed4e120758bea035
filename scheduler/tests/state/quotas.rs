//! How much a project may have.

use hostler_api::wire::{ApplyOptions, Erasure, ErrorCode, Lag, NewClone, NewSnapshot, Undeletion};
use hostler_model::kinds::Kind;
use hostler_model::kinds::project::Measure;
use hostler_model::value::{ByteSize, ProjectName};
use hostler_scheduler::Command;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::harness::{NETWORK, Rig, assert_refused, vm};

fn charged(rig: &Rig, project: &str) -> Vec<u64> {
    rig.cluster.charged(&project.parse().unwrap()).amounts().into_values().collect()
}

#[test]
fn a_refusal_shows_used_asked_and_limit_and_a_lower_quota_stops_nothing() {
    let mut rig = Rig::new(1);
    rig.set_project("dev", "quota: {vms: 3, memory: 4g}");
    let apply =
        |rig: &mut Rig, fields: &str| rig.within("dev", |rig| rig.apply("own", &[&vm("web", fields)]));
    apply(&mut rig, "count: 3").unwrap();
    assert_refused(
        apply(&mut rig, "count: 5"),
        ErrorCode::Refused,
        "(vms: used 3, asked 2, limit 3; memory: used 3 GiB, asked 2 GiB, limit 4 GiB)",
    );
    rig.settle();
    let assigned = rig.assignment("hv1").vms;
    rig.set_project("dev", "quota: {vms: 1}");
    assert_eq!(rig.assignment("hv1").vms, assigned);
    apply(&mut rig, "count: 3, memory: 2g").unwrap();
    assert_refused(apply(&mut rig, "count: 4"), ErrorCode::Refused, "used 3, asked 1, limit 1");
}

#[test]
fn a_guest_that_is_made_smaller_counts_as_it_was_until_it_has_restarted() {
    let mut rig = Rig::new(1);
    rig.set_project("dev", "quota: {memory: 4g}");
    let apply = |rig: &mut Rig, name: &str, memory: &str| {
        rig.within("dev", |rig| rig.apply(name, &[&vm(name, &format!("memory: {memory}"))]))
    };
    apply(&mut rig, "big", "4g").unwrap();
    rig.settle();
    apply(&mut rig, "big", "1g").unwrap();
    let mut report = rig.obedient_report("hv1");
    report.statuses.values_mut().for_each(|status| status.lag = Some(Lag::default()));
    rig.report("hv1", &report);
    assert_refused(apply(&mut rig, "more", "3g"), ErrorCode::Refused, "used 4 GiB");
    rig.settle();
    apply(&mut rig, "more", "3g").unwrap();
}

#[derive(Clone, Debug)]
enum Step {
    Apply(String, bool),
    Patch(Kind, String, serde_json::Value),
    Delete(String),
    Undelete(String),
    Snapshot(String),
    DeleteSnapshot(String),
    Clone(String, u32),
}

#[derive(Clone, Debug)]
enum Event {
    Of(&'static str, Step),
    Obey(&'static str),
    SetQuota(&'static str, u64),
}

const PROJECTS: &[&str] = &["a", "b"];

fn step() -> impl Strategy<Value = Step> {
    let name = || select(&["x", "y"][..]).prop_map(str::to_owned);
    let apply = (name(), 1..4, 1..4, 1..5, 0..3usize, any::<bool>()).prop_map(|(name, vcpus, memory, size, nics, prune)| {
        let parts = format!("volumes: [{{size: {size}g}}], nics: [{}]", "{network: net},".repeat(nics));
        Step::Apply(format!("{{id: {name}, spec: [{{type: vm, name: {name}, vcpus: {vcpus}, memory: {memory}g, {parts}}}]}}"), prune)
    });
    prop_oneof![
        5 => apply,
        1 => (name(), 1..6).prop_map(|(name, vcpus)| Step::Patch(Kind::Vm, name, serde_json::json!({"vcpus": vcpus}))),
        1 => (name(), 2..9).prop_map(|(name, size)| Step::Patch(Kind::Volume, name + "-disk0", serde_json::json!({"size": format!("{size}g")}))),
        2 => name().prop_map(|name| Step::Delete(format!("request/{name}"))),
        1 => Just(Step::Delete("trash/".to_owned())),
        2 => name().prop_map(|name| Step::Undelete(name + "-disk0")),
        3 => name().prop_map(Step::Snapshot),
        1 => name().prop_map(Step::DeleteSnapshot),
        2 => (name(), 1..3u32).prop_map(|(name, count)| Step::Clone(name, count)),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => (select(PROJECTS), step()).prop_map(|(project, step)| Event::Of(project, step)),
        6 => select(&["hv1", "hv2"][..]).prop_map(Event::Obey),
        1 => (select(PROJECTS), 1..5u64).prop_map(|(project, scale)| Event::SetQuota(project, scale)),
    ]
}

fn take(rig: &mut Rig, step: &Step) {
    let options = |prune: bool| ApplyOptions { prune, erase: Some(Erasure::ANY.into()) };
    drop(match step {
        Step::Apply(file, prune) => rig.apply_with(file, &options(*prune)),
        Step::Patch(kind, name, patch) => rig.execute(Command::Edit {
            kind: *kind,
            name: &name.parse().unwrap(),
            patch: patch.as_object().unwrap(),
        }),
        Step::Delete(target) => rig.delete(&[target]),
        Step::Undelete(name) => {
            rig.execute(Command::Undelete(&Undeletion { volume: name.parse().unwrap(), new_name: None }))
        }
        Step::Snapshot(vm) => {
            let options = NewSnapshot {
                name: format!("s{}", rig.cluster.revision() % 3).parse().ok(),
                description: String::new(),
            };
            rig.execute(Command::TakeSnapshot { vm: &vm.parse().unwrap(), options: &options })
        }
        Step::DeleteSnapshot(vm) => rig
            .execute(Command::DeleteSnapshot { vm: &vm.parse().unwrap(), snapshot: &"s0".parse().unwrap() }),
        Step::Clone(vm, count) => {
            let order = NewClone { name: "copy".parse().unwrap(), count: Some(*count), snapshot: None };
            rig.execute(Command::Clone { vm: &vm.parse().unwrap(), order: &order })
        }
    });
}

/// Sets a quota, and returns its limits in the order of [`Measure::ALL`].
fn set_quota(rig: &mut Rig, project: &str, scale: u64) -> [u64; 5] {
    let (cpus, disk) = (2 * scale, 4 * scale);
    rig.set_project(project, &format!("networks: [net], quota: {{vms: {scale}, cpus: {cpus}, memory: {cpus}g, disk: {disk}g, addresses: {scale}}}"));
    [scale, cpus, ByteSize::gib(cpus).0, ByteSize::gib(disk).0, scale]
}

/// What a project has, counted afresh and without the scheduler's own sums.
fn counted(rig: &Rig, project: &str) -> [u64; 5] {
    let project: ProjectName = project.parse().unwrap();
    let own = |kind| rig.cluster.of_kind(kind).filter(|resource| *resource.project() == project);
    let vms = || own(Kind::Vm).map(|vm| &vm.vm().unwrap().hardware);
    let trash = rig.cluster.trash_in(&project).filter(|own| !own.is_erasing).map(|own| &own.volume);
    let disk = own(Kind::Volume).chain(trash).map(|volume| {
        let snapshots =
            volume.snapshots().map_or(0, |own| own.all.iter().filter(|one| !one.is_for_copies).count());
        volume.volume().unwrap().size.0 * (1 + snapshots as u64)
    });
    [
        vms().count() as u64,
        vms().map(|vm| u64::from(vm.vcpus)).sum(),
        vms().map(|vm| vm.memory.0).sum(),
        disk.sum(),
        own(Kind::Nic).map(|nic| nic.addresses().len() as u64).sum(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// What a project has may be above its quota only for having been there when the quota was lowered.
    #[test]
    fn no_interleaving_exceeds_a_quota(events in prop::collection::vec(event(), 10..60)) {
        let mut rig = Rig::new(2);
        rig.ends_tasks = true;
        rig.apply("net", &[NETWORK]).unwrap();
        let mut limits: std::collections::HashMap<_, _> = PROJECTS.iter().map(|project| (*project, set_quota(&mut rig, project, 3))).collect();
        for event in &events {
            let before: Vec<_> = PROJECTS.iter().map(|project| charged(&rig, project)).collect();
            match event {
                Event::Of(project, step) => rig.within(project, |rig| take(rig, step)),
                Event::Obey(node) => rig.obey(node),
                Event::SetQuota(project, scale) => drop(limits.insert(project, set_quota(&mut rig, project, *scale))),
            }
            for (project, before) in PROJECTS.iter().zip(before) {
                let (has, is_charged) = (counted(&rig, project), charged(&rig, project));
                for (index, measure) in Measure::ALL.iter().enumerate() {
                    prop_assert!(has[index] <= is_charged[index], "{project} is not charged for all its {measure} after {event:?}");
                    prop_assert!(is_charged[index] <= limits[project][index].max(before[index]), "{project} has too much {measure} after {event:?}");
                }
            }
        }
        rig.settle();
        for project in PROJECTS {
            prop_assert_eq!(charged(&rig, project), counted(&rig, project));
        }
    }
}
