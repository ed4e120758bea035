//! Power, snapshots, events and the diff of a plan.

use hostler_api::wire::{ApiError, ErrorCode, NewSnapshot, Outcome, PowerChange, Switch, TaskEnd};
use hostler_model::assigned::{Goal, Verb};
use hostler_scheduler::Command;
use hostler_scheduler::records::EventEntry;

use crate::harness::{Rig, assert_refused, vm};

fn with_volumes(names: &str, extra: &str) -> String {
    let volumes: Vec<_> = names
        .split(' ')
        .map(|name| {
            format!(
                "{{name: {name}, size: 1g, type: {}}}",
                if name == "nfs" { "volume/nfs" } else { "volume" }
            )
        })
        .collect();
    vm("db", &format!("volumes: [{}], {extra}", volumes.join(", ")))
}

fn running(volumes: &str) -> Rig {
    let mut rig = Rig::new(2);
    rig.add_share();
    rig.fill_hv1("a", "", &[&with_volumes(volumes, "")]);
    rig
}

fn power(rig: &mut Rig, action: Switch, force: bool) -> Result<Outcome, ApiError> {
    rig.execute(Command::Power { vm: &"db".parse().unwrap(), change: PowerChange { action, force } })
}

fn snapshot(rig: &mut Rig, verb: Verb, name: &str) -> Result<Outcome, ApiError> {
    let (vm, snapshot) = (&"db".parse().unwrap(), &name.parse().unwrap());
    let options = &NewSnapshot { name: Some(name.parse().unwrap()), ..NewSnapshot::default() };
    rig.execute(match verb {
        Verb::Take => Command::TakeSnapshot { vm, options },
        Verb::Revert => Command::Revert { vm, snapshot, consent: Some("yes") },
        Verb::Delete => Command::DeleteSnapshot { vm, snapshot },
    })
}

/// `speaker` says that hv1's tasks have ended so.
pub fn end_tasks(rig: &mut Rig, speaker: &str, failure: Option<&str>) {
    let mut report = rig.obedient_report(speaker);
    let tasks =
        rig.assignment("hv1").volumes.into_iter().filter_map(|volume| Some((volume.id, volume.task?)));
    report.tasks = tasks
        .map(|(id, task)| {
            (id, TaskEnd { number: task.number, failure: failure.map(str::to_owned), is_quiesced: false })
        })
        .collect();
    rig.report(speaker, &report);
}

#[test]
fn force_holds_for_its_own_command_alone() {
    let mut rig = running("os");
    let mut after = |action, force| {
        power(&mut rig, action, force).unwrap();
        let vm = rig.assignment("hv1").vms.remove(0);
        (vm.goal, vm.boot.number, vm.boot.forced)
    };
    assert_eq!(after(Switch::Start, true), (Goal::Run, 0, 0));
    assert_eq!(after(Switch::Stop, false), (Goal::Stop, 0, 0));
    assert_eq!(after(Switch::Stop, true), (Goal::Stop, 1, 1));
    assert_eq!(after(Switch::Restart, false), (Goal::Run, 2, 1));
    rig.migrate("db", None).unwrap();
    assert_refused(power(&mut rig, Switch::Restart, false), ErrorCode::Refused, "on its way");
}

#[test]
fn a_task_ends_only_by_its_own_nodes_word_and_nothing_moves_meanwhile() {
    let mut rig = running("nfs");
    snapshot(&mut rig, Verb::Take, "one").unwrap();
    end_tasks(&mut rig, "hv2", None);
    assert_refused(snapshot(&mut rig, Verb::Take, "two"), ErrorCode::Refused, "busy");
    assert_refused(rig.migrate("db", None), ErrorCode::Refused, "busy with a snapshot");
    end_tasks(&mut rig, "hv1", Some("no room"));
    assert_refused(snapshot(&mut rig, Verb::Revert, "one"), ErrorCode::Refused, "has not been taken");
    snapshot(&mut rig, Verb::Delete, "one").unwrap();
    end_tasks(&mut rig, "hv1", None);
    assert_eq!(rig.get("volume/db-nfs").snapshots(), None);
}

#[test]
fn snapshots_stay_with_their_volumes_and_are_named_wherever_they_would_be_lost() {
    let mut rig = running("os data");
    snapshot(&mut rig, Verb::Take, "one").unwrap();
    end_tasks(&mut rig, "hv1", None);
    assert_refused(snapshot(&mut rig, Verb::Take, "one"), ErrorCode::Refused, "already");
    assert_refused(rig.migrate("db", None), ErrorCode::Refused, "would lose its snapshots (one)");
    assert_refused(rig.delete_with(&["request/a"], None), ErrorCode::NeedsConsent, "with the snapshots one");
    rig.apply("a", &[&with_volumes("os", "")]).unwrap();
    assert_refused(
        snapshot(&mut rig, Verb::Revert, "one"),
        ErrorCode::Refused,
        "is also of volume \"db-data\"",
    );

    rig.delete(&["vm/db"]).unwrap();
    rig.settle();
    rig.apply("a", &[&with_volumes("os data", "status: poweroff")]).unwrap();
    rig.migrate("db", None).unwrap();
    rig.settle();
    snapshot(&mut rig, Verb::Revert, "one").unwrap();
    assert!(
        rig.assignment("hv2").volumes.iter().map(|volume| volume.task.unwrap().verb).eq([Verb::Revert; 2])
    );
}

#[test]
fn a_plan_says_of_each_change_whether_it_waits_for_a_restart() {
    for (volumes, extra, expected) in [
        ("os data", "labels: {a: b}, cpu_model: host-model", "cpu_model later, labels now"),
        ("os data more", "", "volumes now"),
        ("os", "", "volumes now"),
        ("os more data", "", "volumes later"),
        ("data os", "", "volumes later"),
        ("os data", "memory: 2g, status: poweroff", "status now, memory now"),
    ] {
        let plan =
            running("os data").plan(&format!("{{id: a, spec: [{}]}}", with_volumes(volumes, extra))).unwrap();
        let told: Vec<_> = plan
            .diff
            .iter()
            .map(|change| format!("{} {}", change.field, if change.needs_restart { "later" } else { "now" }))
            .collect();
        assert_eq!(told.join(", "), expected);
    }
}

#[test]
fn a_flood_of_events_pushes_out_only_older_ones_of_its_own_kind_and_actor() {
    let mut cluster = Rig::new(0).reloaded();
    let mut note = |actor: &str, action: &str| {
        cluster.note(0, actor, vec![EventEntry::new(action, ["vm/c".to_owned()], "")]);
    };
    note("mallory", "deleted");
    note("alice", "created");
    for _ in 0..10_005 {
        note("mallory", "stop");
        note("node/hv1", "stopped");
    }
    let count = |actor: &str, action: &str| {
        cluster
            .events_after(0)
            .filter(|event| event.actor == actor && event.entries[0].action == action)
            .count()
    };
    let kept = [("mallory", "deleted"), ("alice", "created"), ("mallory", "stop"), ("node/hv1", "stopped")];
    assert_eq!(kept.map(|(actor, action)| count(actor, action)), [1, 1, 9_999, 10_000]);
    assert_eq!(EventEntry::new("b", [], "x".repeat(9_999)).message.len(), 500);
}
