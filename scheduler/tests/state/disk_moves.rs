//! Moves of a volume between the pools of its node.

use hostler_api::wire::{ApiError, ErrorCode, MoveStatus, Outcome, VolumeMove};
use hostler_model::assigned::DiskDuty;
use hostler_model::capability::Capabilities;
use hostler_scheduler::Command;
use hostler_scheduler::moves::failover_outlook;

use crate::harness::{Rig, assert_refused, vm};

fn with_a_vm(volume: &str) -> Rig {
    let mut rig = Rig::new(2);
    rig.add_share();
    rig.fill_hv1("db", "", &[&vm("db", &format!("volumes: [{{size: 10g, {volume}}}]"))]);
    rig
}

fn order(rig: &mut Rig, order: &str) -> Result<Outcome, ApiError> {
    let order: VolumeMove = serde_json::from_str(order).unwrap();
    rig.execute(Command::MoveVolume { volume: &"db-disk0".parse().unwrap(), order: &order })
}

fn is_local(rig: &Rig) -> bool {
    rig.get("volume/db-disk0").is_local()
}

#[test]
fn a_volume_is_where_it_was_until_its_node_has_committed_the_move() {
    let mut rig = with_a_vm("");
    order(&mut rig, r#"{"share": "nas"}"#).unwrap();
    rig.say("hv1", &MoveStatus::Sending { done: 1, total: 2 });
    assert!(is_local(&rig));
    assert_refused(rig.migrate("db", None), ErrorCode::Refused, "is being moved");
    assert_refused(rig.delete(&["request/db"]), ErrorCode::Refused, "is being moved");
    assert_refused(rig.delete(&["share/nas"]), ErrorCode::Refused, "db-disk0");

    // The node may have committed it before it hears that it is called off.
    order(&mut rig, r#"{"cancel": true}"#).unwrap();
    rig.say("hv1", &MoveStatus::HandedOver);
    let left_over = &rig.assignment("hv1").disk_moves[0];
    assert_eq!(
        (is_local(&rig), left_over.duty, left_over.other.location.is_local()),
        (false, DiskDuty::Clear, true)
    );
    rig.settle();
    assert_eq!(rig.cluster.used(rig.node("hv1")).disk.0, 0);
}

#[test]
fn a_vm_does_not_fail_over_while_only_its_node_knows_which_file_is_current() {
    let mut rig = with_a_vm("type: volume/nfs");
    let fails_over =
        |rig: &Rig| failover_outlook(&rig.cluster, rig.get("vm/db")).is_some_and(|own| own.possible);
    assert!(fails_over(&rig));
    order(&mut rig, r#"{"local": true}"#).unwrap();
    assert!(!fails_over(&rig));
    assert_refused(rig.remove_node("hv1", false), ErrorCode::Refused, "is being moved");
    rig.say("hv1", &MoveStatus::Aborted("no room".to_owned()));
    rig.settle();
    assert!(fails_over(&rig) && !is_local(&rig));
}

#[test]
fn a_request_moves_a_volume_back_only_if_it_states_the_place() {
    for (stated, moves_back) in [("", false), ("type: volume", false), ("type: volume/file", true)] {
        let mut rig = with_a_vm(stated);
        order(&mut rig, r#"{"share": "nas"}"#).unwrap();
        rig.settle();
        rig.apply("db", &[&vm("db", &format!("volumes: [{{size: 10g, {stated}}}]"))]).unwrap();
        rig.settle();
        assert_eq!(is_local(&rig), moves_back, "{stated}");
    }
}

#[test]
fn a_move_needs_room_and_an_agent_that_knows_of_it() {
    let mut rig = with_a_vm("type: volume/nfs");
    rig.fill_hv1("big", "", &["{type: volume, name: big, size: 95g}"]);
    assert_refused(order(&mut rig, r#"{"local": true}"#), ErrorCode::Refused, "not enough disk");
    assert_refused(order(&mut rig, r#"{"local": true, "share": "nas"}"#), ErrorCode::Invalid, "give one of");
    rig.set_facts("hv1", |facts| facts.capabilities = Capabilities::NONE);
    assert_refused(order(&mut rig, r#"{"local": true}"#), ErrorCode::Refused, "too old");
}

#[test]
fn a_share_that_has_died_does_not_hold_a_volume_for_ever() {
    let mut rig = with_a_vm("");
    order(&mut rig, r#"{"share": "nas"}"#).unwrap();
    let mut report = rig.obedient_report("hv1");
    report
        .moves
        .values_mut()
        .for_each(|status| *status = MoveStatus::Aborted("it does not answer".to_owned()));
    rig.report("hv1", &report);
    assert_refused(order(&mut rig, r#"{"cancel": true}"#), ErrorCode::Refused, "not on its way");
    report.facts.shares.clear();
    rig.report("hv1", &report);
    assert!(
        order(&mut rig, r#"{"cancel": true}"#).unwrap().notes[0].contains(".qcow2 is left on share \"nas\"")
    );
    rig.migrate("db", None).unwrap();
}
