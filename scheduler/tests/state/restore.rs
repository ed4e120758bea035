//! A backup's records meet what the nodes hold. The simulation does this through faults, and without networks.

use std::collections::BTreeMap;

use hostler_api::wire::{ErrorCode, Holdings, MoveStatus, NewSnapshot, PowerChange, State, Switch, TaskEnd};
use hostler_model::assigned::{Assignment, Duty, Goal};
use hostler_model::capability::Capabilities;
use hostler_model::value::{Effect, Id, Name};
use hostler_scheduler::records::Stage;
use hostler_scheduler::{Command, backup, may_readmit};

use crate::harness::{NETWORK, Rig, actions, assert_refused, join_request, vm};

pub type Heard = BTreeMap<Id, Holdings>;

const PARTS: &str = "volumes: [{size: 1g}], nics: [{network: net}]";

pub fn back_up(rig: &Rig) -> Vec<u8> {
    backup::write(&rig.cluster, 0).flat_map(Result::unwrap).collect()
}

pub fn heard(rig: &Rig, nodes: &[&str]) -> Heard {
    let of = |node: &&str| {
        (rig.node(node).id, Holdings { assignment: Some(rig.assignment(node)), ..Holdings::default() })
    };
    nodes.iter().map(of).collect()
}

fn on(node: &str, name: &str, extra: &str) -> String {
    vm(name, &format!("annotations: {{nodeName: {node}}}, {extra}"))
}

fn listed(rig: &Rig) -> Vec<String> {
    let all =
        rig.cluster.restore().unwrap().differences.iter().filter(|one| !one.object.starts_with("token/"));
    all.map(|one| format!("{} {}", one.object, one.change)).collect()
}

/// Without what a restore is meant to change.
fn essence(mut assignment: Assignment) -> Assignment {
    assignment.revision = 0;
    assignment.records.clear();
    assignment.vms.iter_mut().for_each(|vm| (vm.ownership.epoch, vm.tolerated_seconds) = Default::default());
    assignment
}

#[test]
fn what_is_newer_than_the_backup_is_recovered_from_the_records_that_nodes_keep() {
    assert_later_request_is_recovered(Rig::new(2));
}

#[test]
fn what_is_newer_than_the_backup_is_recovered_from_assignments_of_format_1() {
    assert_later_request_is_recovered(Rig::with_capabilities(2, Capabilities::NONE));
}

#[test]
fn a_recovered_record_keeps_what_no_resolved_spec_tells() {
    let mut rig = Rig::new(1);
    let file = back_up(&rig);
    let web = vm("web", "cpu_model: x86-64-v2-aes, nics: [{network: net, status: detached}]");
    rig.apply("web", &[NETWORK, &web]).unwrap();
    rig.settle();
    let (before, said) = (rig.get("vm/web").vm().cloned(), heard(&rig, &["hv1"]));
    rig.restore(&file);
    rig.execute(Command::Settle(&said)).unwrap();
    assert_eq!(rig.get("vm/web").vm(), before.as_ref());
    assert!(rig.find("nic/web-nic0").is_some());
}

#[test]
fn a_vm_that_was_edited_after_the_backup_keeps_the_backups_annotations() {
    let mut rig = Rig::new(1);
    rig.apply("web", &[&on("hv1", "web", "")]).unwrap();
    rig.settle();
    let file = back_up(&rig);
    rig.apply("web", &[&on("hv1", "web", "labels: {a: b}")]).unwrap();
    let (before, said) = (rig.get("vm/web").clone(), heard(&rig, &["hv1"]));
    rig.restore(&file);
    rig.execute(Command::Settle(&said)).unwrap();
    assert_eq!(rig.get("vm/web").labels, before.labels);
    assert_eq!(rig.get("vm/web").vm(), before.vm());
}

/// It is assigned just as before, and applying its request again changes nothing.
#[track_caller]
fn assert_later_request_is_recovered(mut rig: Rig) {
    let file = back_up(&rig);
    rig.add_share();
    let web = vm(
        "web",
        "labels: {a: b}, vnc_password: x, volumes: [{size: 1g, protect: true}, {type: volume/nfs, size: 1g}], nics: [eth]",
    );
    let resources = [NETWORK, "{type: nic, name: eth, network: net}", &web, &vm("off", "status: poweroff")];
    rig.apply("shop", &resources).unwrap();
    rig.settle();
    let (before, said) = (["hv1", "hv2"].map(|node| rig.assignment(node)), heard(&rig, &["hv1", "hv2"]));

    rig.restore(&file);
    assert_refused(rig.apply("shop", &resources), ErrorCode::Unavailable, "until its nodes have said");
    rig.execute(Command::Settle(&said)).unwrap();
    let after = ["hv1", "hv2"].map(|node| rig.assignment(node));
    assert!(after[0].revision > before[0].revision << 20);
    assert!(after.iter().flat_map(|own| &own.vms).all(|vm| vm.ownership.epoch.0 > 1 << 40));
    assert_eq!(after.map(essence), before.map(essence));
    rig.settle();
    assert!(
        actions(&rig.apply("shop", &resources).unwrap())
            .split(", ")
            .all(|action| action.ends_with("unchanged"))
    );
}

#[test]
fn a_name_and_an_address_that_were_used_again_go_to_the_later_vm() {
    let mut rig = Rig::new(2);
    rig.apply("net", &[NETWORK]).unwrap();
    rig.apply("web", &[&on("hv1", "web", PARTS)]).unwrap();
    rig.settle();
    let (file, old) = (back_up(&rig), rig.get("vm/web").id);
    rig.delete(&["request/web"]).unwrap();
    rig.settle();
    rig.apply("web", &[&on("hv2", "web", PARTS)]).unwrap();
    rig.settle();
    let (new, first, second) =
        (rig.get("nic/web-nic0").clone(), heard(&rig, &["hv1"]), heard(&rig, &["hv2"]));

    // The old one's node comes late, so both VMs are on record for a while.
    rig.restore(&file);
    rig.execute(Command::Settle(&second)).unwrap();
    assert_eq!((rig.node_of("vm/web"), &rig.get("nic/web-nic0").lease()), (Some("hv2"), &new.lease()));
    assert!(rig.cluster.resource(old).is_some());
    assert!(rig.cluster.restore().unwrap().floor.is_none());
    rig.execute(Command::Settle(&first)).unwrap();
    assert!(rig.cluster.resource(old).is_none());
    assert!(rig.assignment("hv1").volumes.is_empty());
    rig.apply("next", &["{type: nic, name: next, network: net}"]).unwrap();
    assert_ne!(rig.get("nic/next").addresses(), new.addresses());
}

#[test]
fn a_deletion_in_the_backup_does_not_erase_a_later_volume_with_the_same_id() {
    let mut rig = Rig::new(1);
    let volume = "{type: volume, id: 6f9619ff-8b86-4011-b42d-00c04fc964ff, name: data, size: 1g}";
    rig.apply("data", &[volume]).unwrap();
    rig.settle();
    rig.delete(&["volume/data"]).unwrap();
    let file = back_up(&rig);
    rig.settle();
    rig.apply("data", &[volume]).unwrap();
    rig.settle();
    let (before, said) = (rig.assignment("hv1").volumes, heard(&rig, &["hv1"]));
    rig.restore(&file);
    rig.execute(Command::Settle(&said)).unwrap();
    assert!(rig.assignment("hv1").volumes == before);
    assert!(!before[0].erase);
}

/// `db` is on its way from hv1, which has handed it over. hv2 has refused it, and discarded its copy.
fn handed_over_in_vain() -> (Rig, Vec<u8>, Heard, Heard) {
    let mut rig = Rig::new(2);
    rig.fill_hv1("db", "", &[&vm("db", "volumes: [{size: 1g}]")]);
    let file = back_up(&rig);
    rig.migrate("db", Some("hv2")).unwrap();
    rig.say("hv2", &MoveStatus::Listening);
    let mut source = heard(&rig, &["hv1"]);
    source
        .values_mut()
        .for_each(|own| own.handed_over.extend(rig.cluster.moves().map(|migration| migration.id)));
    rig.say("hv1", &MoveStatus::Aborted(String::new()));
    rig.say("hv2", &MoveStatus::Cleared);
    let destination = heard(&rig, &["hv2"]);
    (rig, file, source, destination)
}

#[track_caller]
fn assert_doubted_on_hv1(mut rig: Rig) {
    let assignment = rig.assignment("hv1");
    assert_eq!(
        (assignment.vms[0].goal, assignment.volumes.len(), assignment.moves.len()),
        (Goal::Stop, 1, 0)
    );
    assert!(listed(&rig).contains(&"vm/db doubted".to_owned()));
    let mut start = |force| {
        rig.execute(Command::Power {
            vm: &"db".parse().unwrap(),
            change: PowerChange { action: Switch::Start, force },
        })
    };
    assert_refused(start(false), ErrorCode::Refused, "out of date");
    start(true).unwrap();
    assert_eq!(rig.assignment("hv1").vms[0].goal, Goal::Run);
}

#[test]
fn a_disk_that_was_handed_over_without_trace_is_neither_started_nor_erased() {
    let (mut rig, file, source, destination) = handed_over_in_vain();
    rig.restore(&file);
    rig.execute(Command::Settle(&source.into_iter().chain(destination).collect())).unwrap();
    assert_doubted_on_hv1(rig);
}

#[test]
fn nor_is_it_when_the_destination_is_heard_late() {
    let (mut rig, file, source, destination) = handed_over_in_vain();
    rig.restore(&file);
    rig.execute(Command::Settle(&source)).unwrap();
    assert_eq!(rig.assignment("hv1").moves[0].duty, Duty::Abort);
    rig.say("hv1", &MoveStatus::HandedOver);
    assert_eq!(
        (rig.node_of("vm/db"), &rig.cluster.moves().next().unwrap().stage),
        (Some("hv2"), &Stage::Landed)
    );
    rig.execute(Command::Settle(&destination)).unwrap();
    assert_doubted_on_hv1(rig);
}

#[test]
fn a_node_that_joined_later_is_taken_in_and_one_that_was_removed_before_is_not() {
    let mut rig = Rig::new(2);
    let removed = rig.node("hv2").clone();
    rig.remove_node("hv2", false).unwrap();
    rig.mark("hv1", "repair:NoExecute");
    let file = back_up(&rig);
    rig.add_node(&join_request("hv3"));
    rig.apply("db", &[&vm("db", "volumes: [{size: 1g}]")]).unwrap();
    let (later, said) = (rig.node("hv3").clone(), heard(&rig, &["hv1", "hv3"]));
    assert!(!may_readmit(&rig.cluster, Id::from_random(7), later.key));

    rig.restore(&file);
    assert!(!may_readmit(&rig.cluster, removed.id, removed.key));
    rig.execute(Command::Readmit { node: later.id, key: later.key, holdings: &said[&later.id] }).unwrap();
    rig.execute(Command::Settle(&said)).unwrap();
    assert_eq!(listed(&rig), ["node/hv1 changed", "node/hv3 found", "vm/db found", "volume/db-disk0 found"]);
    assert!(rig.node("hv3").unschedulable);
    assert!(rig.node_of("vm/db") == Some("hv3"));
    assert_eq!((rig.node("hv1").taints[0].effect, rig.cluster.tokens().count()), (Effect::NoSchedule, 0));
}

#[test]
fn a_late_node_knows_its_shared_volume_best_and_nothing_on_it_can_be_changed_before() {
    let mut rig = Rig::new(2);
    rig.add_share();
    let db = |protect| vm("db", &format!("volumes: [{{type: volume/nfs, size: 1g, protect: {protect}}}]"));
    rig.fill_hv1("db", "", &[&db(false)]);
    rig.apply("other", &[&on("hv2", "other", "")]).unwrap();
    let file = back_up(&rig);
    rig.migrate("db", Some("hv2")).unwrap();
    for (node, status) in [("hv2", MoveStatus::Listening), ("hv1", MoveStatus::HandedOver)] {
        rig.say(node, &status);
    }
    rig.settle();
    rig.say("hv1", &MoveStatus::Cleared);
    rig.apply("db", &[&db(true)]).unwrap();
    let (first, second) = (heard(&rig, &["hv1"]), heard(&rig, &["hv2"]));

    rig.restore(&file);
    rig.execute(Command::Settle(&first)).unwrap();
    assert_refused(rig.delete(&["vm/other"]), ErrorCode::Refused, "hv2, which has not been heard");
    rig.execute(Command::Settle(&second)).unwrap();
    assert!(rig.get("volume/db-disk0").volume().unwrap().protect);
    assert!(rig.node_of("volume/db-disk0") == Some("hv2"));
}

#[test]
fn a_revert_in_the_backup_goes_on_only_on_its_nodes_word() {
    let mut rig = Rig::new(1);
    rig.apply("db", &[&vm("db", "volumes: [{size: 1g}]")]).unwrap();
    rig.settle();
    let (db, name) = ("db".parse().unwrap(), "first".parse::<Name>().unwrap());
    rig.execute(Command::TakeSnapshot {
        vm: &db,
        options: &NewSnapshot { name: Some(name.clone()), ..NewSnapshot::default() },
    })
    .unwrap();
    let (volume, mut report) = (rig.assignment("hv1").volumes.remove(0), rig.obedient_report("hv1"));
    report.tasks.insert(
        volume.id,
        TaskEnd { number: volume.task.unwrap().number, failure: None, is_quiesced: false },
    );
    rig.report("hv1", &report);
    rig.execute(Command::Revert { vm: &db, snapshot: &name, consent: Some("yes") }).unwrap();
    let (file, at_it) = (back_up(&rig), heard(&rig, &["hv1"]));
    let forgetful = at_it.keys().map(|node| (*node, Holdings::default())).collect();
    for (said, goes_on) in [(at_it, true), (forgetful, false)] {
        rig.restore(&file);
        rig.execute(Command::Settle(&said)).unwrap();
        assert_eq!(rig.assignment("hv1").volumes[0].task.is_some(), goes_on);
    }
}

#[test]
fn what_was_waiting_is_held_back_and_its_network_gives_way_to_a_later_one() {
    let mut rig = Rig::new(1);
    let waiting = [NETWORK, &vm("old", "annotations: {nodeSelector: {a: b}}, nics: [{network: net}]")];
    rig.apply("old", &waiting).unwrap();
    let file = back_up(&rig);
    rig.delete(&["request/old"]).unwrap();
    rig.apply("new", &[&NETWORK.replace("name: net", "name: later"), &vm("new", "nics: [{network: later}]")])
        .unwrap();
    rig.settle();
    let said = heard(&rig, &["hv1"]);
    rig.restore(&file);
    rig.execute(Command::Settle(&said)).unwrap();
    rig.settle();
    rig.mark("hv1", "a=b");
    assert_eq!((rig.node_of("vm/old"), rig.get("nic/old-nic0").addresses().len()), (None, 0));
    rig.apply("old", &[&waiting[1].replace("network: net", "network: later")]).unwrap();
    assert_eq!(rig.node_of("vm/old"), Some("hv1"));
    assert_ne!(rig.get("nic/old-nic0").addresses(), rig.get("nic/new-nic0").addresses());
}

#[test]
fn a_node_that_was_removed_since_is_not_given_its_vms_again() {
    let mut rig = Rig::new(1);
    rig.apply("db", &[&vm("db", "volumes: [{size: 1g}]")]).unwrap();
    rig.settle();
    let (file, Assignment { cluster, node, revision, .. }) = (back_up(&rig), rig.assignment("hv1"));
    let holdings = Holdings {
        assignment: Some(Assignment::empty(cluster, node, revision)),
        is_disowned: true,
        ..Holdings::default()
    };
    rig.restore(&file);
    rig.execute(Command::Settle(&[(node, holdings)].into())).unwrap();
    assert_eq!(listed(&rig), ["vm/db gone", "volume/db-disk0 gone"]);
}

/// `db` has its disk on a share and is on hv1. The restore has gone on without hv3.
fn restored_without_hv3() -> (Rig, Heard) {
    let mut rig = Rig::new(3);
    rig.add_share();
    rig.fill_hv1("db", "", &[&vm("db", "volumes: [{type: volume/nfs, size: 1g}]")]);
    let (file, first, late) = (back_up(&rig), heard(&rig, &["hv1", "hv2"]), heard(&rig, &["hv3"]));
    rig.restore(&file);
    rig.execute(Command::Settle(&first)).unwrap();
    rig.obey("hv2");
    (rig, late)
}

#[test]
fn a_vm_that_an_unheard_node_may_have_gets_no_new_epoch_until_that_node_is_heard() {
    let (mut rig, late) = restored_without_hv3();
    let (db, mut report) = (rig.get("vm/db").clone(), rig.obedient_report("hv1"));
    report.statuses.get_mut(&db.id).unwrap().state = State::Failed;
    rig.report("hv1", &report);
    let larger = vm("db", "volumes: [{type: volume/nfs, size: 1g}, {type: volume/nfs, size: 1g}]");
    assert_refused(rig.migrate("db", Some("hv2")), ErrorCode::Refused, "has not run since the restore");
    assert_refused(rig.apply("db", &[&larger]), ErrorCode::Refused, "has not run since the restore");
    assert_eq!(rig.get("vm/db").ownership(), db.ownership());
    rig.execute(Command::Settle(&late)).unwrap();
    rig.migrate("db", Some("hv2")).unwrap();
}

#[test]
fn a_vm_that_is_seen_running_can_move_while_a_node_is_awaited() {
    let (mut rig, _) = restored_without_hv3();
    rig.obey("hv1");
    rig.migrate("db", Some("hv2")).unwrap();
}
