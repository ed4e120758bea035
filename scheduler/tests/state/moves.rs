//! Migrations and drains.

use hostler_api::wire::{Cancellation, ErrorCode, MoveStatus, Outcome};
use hostler_model::assigned::{Duty, Goal};
use hostler_model::cpu::Cpu;
use hostler_model::kinds::Kind;
use hostler_model::node::{Facts, Virtualization};
use hostler_model::value::ByteSize;
use hostler_scheduler::Command;
use hostler_scheduler::records::Stage;

use crate::harness::{HOST, NETWORK, Rig, apart, assert_refused, near, vm};

const DISKS: &str = "volumes: [{size: 1g}, {type: volume/nfs, size: 1g}]";

/// `db` is on its way from hv1 to hv2, and hv1 has been told to send it.
fn sending() -> Rig {
    let mut rig = Rig::new(3);
    rig.add_share();
    rig.fill_hv1("a", "", &[NETWORK, &vm("db", &format!("{DISKS}, nics: [{{network: net}}]"))]);
    rig.migrate("db", Some("hv2")).unwrap();
    rig.obey("hv2");
    rig
}

fn duties(rig: &Rig, node: &str) -> Vec<Duty> {
    rig.assignment(node).moves.into_iter().map(|migration| migration.duty).collect()
}

fn routes(outcome: &Outcome) -> String {
    let route = |planned: &hostler_api::wire::PlannedMove| {
        format!("{} {}", planned.name, planned.to.as_ref().map_or("-", |to| to.as_str()))
    };
    outcome.moves.iter().map(route).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_source_keeps_its_disks_until_the_vm_runs_elsewhere_and_a_share_is_never_in_a_clean_up() {
    let mut rig = sending();
    let memory = |rig: &Rig, node| rig.cluster.reserved(rig.node(node).id).memory;
    assert_eq!(
        (memory(&rig, "hv1"), memory(&rig, "hv2"), rig.assignment("hv2").networks.len()),
        (ByteSize::gib(1), ByteSize::gib(1), 1)
    );
    // Only an end is heard, and only on its own outcomes.
    let mut forged = rig.obedient_report("hv3");
    forged.moves = rig.obedient_report("hv1").moves;
    rig.report("hv3", &forged);
    rig.say("hv2", &MoveStatus::HandedOver);
    assert_eq!(rig.node_of("vm/db"), Some("hv1"));

    let before = rig.assignment("hv1");
    rig.obey("hv1");
    let after = rig.assignment("hv2");
    assert!(after.vms[0].ownership.since > before.vms[0].ownership.epoch);
    assert!(memory(&rig, "hv1") == ByteSize(0));
    let mut starting = rig.obedient_report("hv2");
    starting.statuses.remove(&after.vms[0].id);
    rig.report("hv2", &starting);
    assert_eq!(duties(&rig, "hv1"), [Duty::Leave { erase: false }]);
    rig.obey("hv2");
    let left = &rig.assignment("hv1").moves[0];
    assert_eq!(
        (&left.duty, left.volumes.len(), left.volumes[0].location.share()),
        (&Duty::Leave { erase: true }, 1, None)
    );
    assert!(
        after
            .volumes
            .iter()
            .all(|volume| (volume.id, volume.copy) != (left.volumes[0].id, left.volumes[0].copy))
    );
    rig.obey("hv1");
    assert_eq!(rig.cluster.moves().count(), 0);
}

#[test]
fn a_cancellation_waits_for_the_source_which_may_have_handed_over() {
    for (said, home) in [(MoveStatus::Aborted(String::new()), "hv1"), (MoveStatus::HandedOver, "hv2")] {
        let mut rig = sending();
        rig.execute(Command::Cancel(&Cancellation { kind: Kind::Vm, name: "db".parse().unwrap() })).unwrap();
        assert!(duties(&rig, "hv1") == [Duty::Abort]);
        assert!(matches!(duties(&rig, "hv2")[..], [Duty::Receive { .. }]));
        rig.say("hv1", &said);
        rig.settle();
        assert_eq!(
            (rig.node_of("vm/db"), rig.node_of("volume/db-disk0"), rig.cluster.moves().count()),
            (Some(home), Some(home), 0)
        );
    }
}

#[test]
fn what_moves_cannot_be_edited_but_can_be_stopped_or_deleted() {
    let spec = |extra: &str| vm("db", &format!("{DISKS}, nics: [{{network: net}}], {extra}"));
    let mut rig = sending();
    rig.apply("a", &[NETWORK, &spec("labels: {tier: db}")]).unwrap();
    assert_refused(
        rig.apply("a", &[NETWORK, &spec("memory: 2g")]),
        ErrorCode::Refused,
        "is on its way to hv2",
    );
    assert_refused(
        rig.apply("a", &[NETWORK, &spec("").replace("size: 1g", "size: 2g")]),
        ErrorCode::Refused,
        "on its way",
    );
    rig.apply("a", &[NETWORK, &spec("status: poweroff")]).unwrap();
    assert_eq!(duties(&rig, "hv1"), [Duty::Abort]);

    for said in [MoveStatus::Aborted(String::new()), MoveStatus::HandedOver] {
        let mut rig = sending();
        rig.delete(&["request/a"]).unwrap();
        rig.say("hv1", &MoveStatus::Working(String::new()));
        assert!(rig.find("vm/db").is_some());
        rig.say("hv1", &said);
        rig.settle();
        assert!(rig.find("volume/db-disk0").is_none());
        assert!(rig.cluster.moves().next().is_none());
    }
}

#[test]
fn an_operator_settles_a_move_whose_end_is_lost_for_good() {
    let lose = |rig: &mut Rig, node| {
        assert_refused(rig.remove_node(node, false), ErrorCode::Refused, "--force");
        rig.remove_node(node, true).unwrap();
        rig.settle();
        assert_eq!(rig.cluster.moves().count(), 0);
        rig.find("vm/db").map(|_| {
            (rig.node_of("vm/db").unwrap().to_owned(), rig.get("volume/db-disk0").ownership().since.is_zero())
        })
    };
    assert_eq!(lose(&mut sending(), "hv2"), Some(("hv1".to_owned(), true)));
    assert_eq!(lose(&mut sending(), "hv1"), None);
    let mut arrived = sending();
    arrived.say("hv2", &MoveStatus::Arrived);
    assert_eq!(lose(&mut arrived, "hv1"), Some(("hv2".to_owned(), false)));
    let mut handed_over = sending();
    handed_over.obey("hv1");
    assert_eq!(lose(&mut handed_over, "hv2"), Some(("hv1".to_owned(), true)));
}

#[test]
fn a_source_is_not_given_up_while_its_silent_destination_may_have_the_only_copy() {
    let mut rig = sending();
    rig.execute(Command::Silent { node: rig.node("hv2").id }).unwrap();
    assert_refused(rig.remove_node("hv1", true), ErrorCode::Refused, "may have the only copy");
    rig.say("hv2", &MoveStatus::Received);
    rig.remove_node("hv1", true).unwrap();
    assert_eq!(rig.node_of("vm/db"), Some("hv2"));
}

#[test]
fn a_node_is_removed_without_force_only_if_its_vm_is_known_to_have_started_elsewhere() {
    let failing_over = || {
        let mut rig = Rig::new(3);
        rig.add_share();
        rig.fill_hv1("a", "", &[&vm("db", "volumes: [{type: volume/nfs, size: 1g}]")]);
        let (node, vms) = (rig.node("hv1").id, [rig.get("vm/db").id]);
        rig.execute(Command::Silent { node }).unwrap();
        rig.execute(Command::Evict { node, vms: &vms, tainted: &[], failovers: 1 }).unwrap();
        let failover = rig.cluster.moves().next().unwrap().clone();
        (rig, failover)
    };
    let (mut rig, failover) = failing_over();
    rig.execute(Command::Concede { failover: failover.id }).unwrap();
    assert_refused(rig.remove_node("hv1", false), ErrorCode::Refused, "may still be running vm \"db\"");
    rig.remove_node("hv1", true).unwrap();

    let (mut rig, failover) = failing_over();
    let destination = rig.cluster.node(failover.to).unwrap().name.to_string();
    rig.say(&destination, &MoveStatus::Received);
    rig.remove_node("hv1", false).unwrap();
    assert_eq!(rig.node_of("vm/db"), Some(destination.as_str()));
}

#[test]
fn a_node_lost_between_two_moves_loses_no_vm_and_leaves_no_copy() {
    // The ids of moves follow from the revision.
    for (revisions, has_left) in (0..6).flat_map(|revisions| [(revisions, false), (revisions, true)]) {
        let mut rig = sending();
        rig.obey("hv1");
        (0..revisions).for_each(|number| rig.mark("hv3", &format!("n{number}=1")));
        rig.migrate("db", Some("hv3")).unwrap();
        rig.obey("hv3");
        if has_left {
            rig.say("hv3", &MoveStatus::Received);
            let mut starting = rig.obedient_report("hv3");
            starting.statuses.clear();
            rig.report("hv3", &starting);
        }
        rig.remove_node("hv2", true).unwrap();
        assert_eq!(rig.node_of("vm/db"), Some(if has_left { "hv3" } else { "hv1" }));
        rig.obey("hv3");
        assert_eq!(duties(&rig, "hv1") == [Duty::Leave { erase: true }], has_left);
        rig.settle();
        assert_eq!(rig.cluster.moves().count(), 0);
    }
}

#[test]
fn a_move_is_called_off_when_its_destination_loses_the_share() {
    let mut rig = sending();
    rig.apply(
        "share",
        &["{type: share, name: nas, path: /mnt/nas, nodeSelector: {kubernetes.io/hostname: hv1}}"],
    )
    .unwrap();
    assert_eq!(duties(&rig, "hv1"), [Duty::Abort]);
}

#[test]
fn a_drain_names_a_volume_that_a_waiting_vm_lists() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("a", "", &["{type: volume, name: data, size: 1g}"]);
    assert_eq!(rig.apply("b", &[&vm("huge", "memory: 9000g, volumes: [data]")]).unwrap().waiting.len(), 1);
    let outcome = rig.drain("hv1", false);
    assert!(routes(&outcome) == "data -", "{outcome:?}");
    assert!(outcome.moves[0].reason.contains("vm \"huge\" lists"), "{outcome:?}");
}

#[test]
fn a_vm_whose_disks_were_all_swapped_does_not_fail_over_until_it_has_restarted() {
    let mut rig = Rig::new(2);
    rig.add_share();
    let obstacle = |rig: &Rig| hostler_scheduler::moves::failover_after(&rig.cluster, rig.get("vm/db")).err();
    let with = |names: &[&str]| {
        let volumes: Vec<_> =
            names.iter().map(|name| format!("{{name: {name}, type: volume/nfs, size: 1g}}")).collect();
        vm("db", &format!("volumes: [{}]", volumes.join(", ")))
    };
    rig.fill_hv1("a", "", &[&with(&["old"])]);
    for (names, can_fail_over) in [(&["old", "new"][..], true), (&["new"], false)] {
        rig.apply("a", &[&with(names)]).unwrap();
        let mut report = rig.obedient_report("hv1");
        report.statuses.get_mut(&rig.get("vm/db").id).unwrap().lag =
            Some(hostler_api::wire::Lag { disks: true, ..Default::default() });
        rig.report("hv1", &report);
        assert_eq!(obstacle(&rig).is_none(), can_fail_over);
    }
    rig.settle();
    assert_eq!(obstacle(&rig), None);
}

#[test]
fn a_destination_must_offer_what_the_guest_sees_of_its_cpu() {
    fn cpu(vendor: &str, more: &str, models: &str) -> Cpu {
        let features = format!("aes cx16 lahf_lm pni popcnt sse4.1 sse4.2 ssse3 {more}");
        Cpu { vendor: vendor.into(), features, models: models.into() }
    }
    type Case = (&'static str, fn(&mut Facts), Option<&'static str>);
    let cases: [Case; 9] = [
        ("", |to| to.cpu = cpu("AMD", "", ""), Some("a CPU of Intel")),
        (
            "",
            |to| to.cpu.features = "pni cx16 lahf_lm popcnt sse4.1 sse4.2 ssse3".into(),
            Some("the CPU lacks aes"),
        ),
        ("cpu_model: host-passthrough", |to| to.cpu = cpu("Intel", "avx2 avx512f", ""), None),
        ("cpu_model: host-passthrough", |to| to.cpu = cpu("Intel", "", ""), Some("the CPU lacks avx2")),
        ("cpu_model: host-model", |to| to.cpu = cpu("AMD", "avx2", ""), Some("a CPU of Intel")),
        ("cpu_model: host-model, status: poweroff", |to| to.cpu = cpu("AMD", "", ""), None),
        ("cpu_model: Haswell", |to| to.cpu.models = "Nehalem".into(), Some("cannot run the model Haswell")),
        ("", |to| to.virtualization = Some(Virtualization::Emulation), Some("runs under kvm")),
        ("", |to| to.machine = Some("pc-q35-6.12".into()), Some("too old for the machine type pc-q35-7.2")),
    ];
    for (extra, change, cause) in cases {
        let mut rig = Rig::new(2);
        for node in ["hv1", "hv2"] {
            rig.set_facts(node, |facts| {
                (facts.cpu, facts.virtualization) =
                    (cpu("Intel", "avx2", "Nehalem Haswell"), Some(Virtualization::Kvm))
            });
        }
        rig.fill_hv1("a", "", &[&vm("db", extra)]);
        rig.set_facts("hv2", change);
        match cause {
            Some(cause) => assert_refused(rig.migrate("db", None), ErrorCode::Refused, cause),
            None => drop(rig.migrate("db", None).unwrap()),
        }
    }
}

#[test]
fn a_drain_keeps_the_rules_and_the_limits_and_moves_what_same_host_binds_together() {
    let mut rig = Rig::new(3);
    rig.fill_hv1(
        "pair",
        "same_host: true",
        &[&vm("p1", ""), &vm("p2", ""), "{type: volume, name: p3, size: 1g}"],
    );
    rig.fill_hv1("web", "", &[&vm("web", "labels: {app: web}"), &vm("cache", &near("web", HOST))]);
    rig.apply_annotated("shy", "nodeName: hv2", &[&vm("shy", &apart("web", HOST))]).unwrap();
    rig.settle();
    assert_eq!(routes(&rig.drain("hv1", false)), "cache hv3, p1 hv3, p2 hv3, p3 hv3, web hv3");
    assert_eq!(rig.cluster.moves().filter(|migration| migration.stage != Stage::Queued).count(), 2);
    // What is on its way counts at its destination already.
    let waiting =
        rig.apply_annotated("late", "nodeName: hv3", &[&vm("late", &apart("web", HOST))]).unwrap().waiting;
    assert!(waiting[0].contains("vmAntiAffinity"), "{waiting:?}");
    rig.settle();
    assert_eq!(rig.cluster.on_node(rig.node("hv1").id).filter(|left| left.is_local()).count(), 0);
}

#[test]
fn a_drain_with_a_blocker_moves_nothing_unless_it_may_stop_that() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("a", "", &[&vm("big", "memory: 6g"), &vm("small", "")]);
    rig.apply_annotated("b", "nodeName: hv2", &[&vm("there", "memory: 4g")]).unwrap();
    let outcome = rig.drain("hv1", false);
    assert_eq!(
        (routes(&outcome).as_str(), rig.cluster.moves().count(), rig.node("hv1").unschedulable),
        ("small hv2, big -", 0, true)
    );
    assert!(outcome.moves[1].reason.contains("not enough memory"));
    rig.drain("hv1", true);
    assert_eq!((rig.get("vm/big").goal(), rig.cluster.moves().count()), (Some(Goal::Stop), 1));
    rig.mark("hv1", "uncordon");
    rig.settle();
    assert_eq!(
        (rig.get("vm/big").goal(), rig.node_of("vm/small"), &rig.node("hv1").drain),
        (Some(Goal::Run), Some("hv1"), &None)
    );
}
