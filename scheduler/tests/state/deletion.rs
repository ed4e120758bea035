//! Deletion, and whose word ends it.

use hostler_api::wire::{ApplyOptions, Erasure, ErrorCode};
use hostler_model::assigned::Goal;
use hostler_scheduler::Command;

use crate::harness::{NETWORK, Rig, actions, assert_refused, vm};

fn with_web(nodes: usize) -> Rig {
    let mut rig = Rig::new(nodes);
    rig.apply("a", &[NETWORK, &vm("web", "volumes: [{size: 1g}], nics: [{network: net}]")]).unwrap();
    rig.settle();
    rig
}

#[test]
fn deleting_a_vm_keeps_its_volumes_and_says_so() {
    let mut rig = with_web(1);
    let outcome = rig.delete_with(&["vm/web"], None).unwrap();
    assert!(outcome.notes[0].starts_with("kept volume \"web-disk0\", nic \"web-nic0\""), "{outcome:?}");
    assert_eq!(rig.assignment("hv1").vms[0].goal, Goal::Delete);
    rig.settle();
    assert!(rig.find("vm/web").is_none());
    assert!(rig.get("volume/web-disk0").is_made());
    assert!(rig.assignment("hv1").networks.is_empty());
}

#[test]
fn what_is_in_use_or_protected_is_refused_with_the_reason() {
    let mut rig = with_web(1);
    rig.apply("b", &["{type: volume, name: vault, size: 1g, protect: true}"]).unwrap();
    assert_refused(rig.delete(&["volume/web-disk0"]), ErrorCode::Refused, "in use by vm \"web\"");
    assert_refused(rig.delete(&["network/net"]), ErrorCode::Refused, "in use by nic \"web-nic0\"");
    assert_refused(rig.delete(&["request/b"]), ErrorCode::Refused, "protected");
    assert_refused(
        rig.apply("b", &["{type: volume, name: vault, status: deleted}"]),
        ErrorCode::Refused,
        "protected",
    );
    assert_refused(rig.delete(&["vm/web", "vm/nothing"]), ErrorCode::NotFound, "nothing");
}

#[test]
fn consent_covers_just_the_volumes_that_were_named() {
    let mut rig = with_web(1);
    let erasure = rig.delete_with(&["request/a"], None).unwrap_err().erasure.unwrap();
    assert_eq!(erasure.volumes, ["volume \"web-disk0\" (1 GiB)"]);
    rig.apply("a", &["{type: volume, name: late, size: 1g}"]).unwrap();
    let again = rig.delete_with(&["request/a"], Some(&erasure.consent)).unwrap_err().erasure.unwrap();
    rig.delete_with(&["request/a"], Some(&again.consent)).unwrap();
    assert!(rig.assignment("hv1").volumes.iter().all(|volume| volume.erase));
}

#[test]
fn leaving_a_resource_out_deletes_it_only_with_prune() {
    let mut rig = with_web(1);
    let outcome = rig.apply("a", &[NETWORK]).unwrap();
    assert!(outcome.notes[0].contains("--prune"));
    assert!(!rig.get("vm/web").deleting);
    let prune = ApplyOptions { prune: true, erase: Some(Erasure::ANY.into()) };
    let outcome = rig.apply_with(&format!("{{id: a, spec: [{NETWORK}]}}"), &prune).unwrap();
    assert_eq!(actions(&outcome), "web deleted, web-nic0 deleted, web-disk0 deleted, net unchanged");
}

#[test]
fn what_never_reached_a_node_is_deleted_at_once() {
    let mut rig = with_web(0);
    rig.delete_with(&["request/a"], None).unwrap();
    assert_eq!((rig.cluster.requests().count(), rig.find("network/net")), (0, None));
}

#[test]
fn a_deletion_waits_for_a_silent_node_and_ends_when_it_returns() {
    let mut rig = with_web(1);
    rig.execute(Command::Silent { node: rig.node("hv1").id }).unwrap();
    rig.delete(&["request/a"]).unwrap();
    assert_refused(rig.apply("a", &[&vm("web", "")]), ErrorCode::Refused, "still being deleted");
    rig.settle();
    assert_eq!(rig.cluster.requests().count(), 0);
}

#[test]
fn only_the_holders_word_on_that_very_creation_ends_a_deletion() {
    let mut rig = Rig::new(2);
    let volume = "{type: volume, id: 5d1e0000-0000-4000-8000-00000000000a, name: v, size: 1g}";
    rig.apply_annotated("a", "nodeName: hv1", &[volume]).unwrap();
    rig.delete(&["volume/v"]).unwrap();
    let gone = rig.obedient_report("hv1");
    rig.report("hv2", &gone);
    assert!(rig.find("volume/v").is_some(), "another node's word counted");
    rig.report("hv1", &gone);

    rig.apply_annotated("a", "nodeName: hv1", &[volume]).unwrap();
    rig.delete(&["volume/v"]).unwrap();
    rig.report("hv1", &gone);
    assert!(rig.find("volume/v").is_some(), "a word on the earlier creation counted");
}

#[test]
fn a_share_goes_after_its_volumes() {
    let mut rig = Rig::new(2);
    rig.add_share();
    rig.apply("a", &[&vm("web", "volumes: [{type: volume/nfs, size: 1g}]")]).unwrap();
    assert_refused(rig.delete(&["share/nas"]), ErrorCode::Refused, "in use by volume \"web-disk0\"");
    rig.delete(&["share/nas", "request/a"]).unwrap();
    rig.settle();
    assert_eq!(rig.cluster.requests().count(), 0);
}
