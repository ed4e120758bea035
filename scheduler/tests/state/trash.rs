//! The trash: what goes there, what comes back, and when it is erased.

use hostler_api::wire::{ApiError, ErrorCode, Holdings, Outcome, Undeletion};
use hostler_model::capability::Capabilities;
use hostler_model::kinds::Location;
use hostler_scheduler::{Command, backup};

use crate::harness::{Rig, assert_refused, vm};

const DAY: u64 = 24 * 60 * 60;

fn web() -> String {
    vm("web", "volumes: [{size: 1g}]")
}

/// The VM `web` has been made and deleted.
fn after_deletion(mut rig: Rig, request: &str) -> Rig {
    rig.apply("a", &[request]).unwrap();
    rig.settle();
    rig.delete(&["request/a"]).unwrap();
    rig.settle();
    rig
}

fn undelete(rig: &mut Rig, name: &str, new_name: Option<&str>) -> Result<Outcome, ApiError> {
    let order =
        Undeletion { volume: name.parse().unwrap(), new_name: new_name.map(|name| name.parse().unwrap()) };
    rig.execute(Command::Undelete(&order))
}

fn pass(rig: &mut Rig, seconds: u64) {
    rig.now += seconds;
    rig.execute(Command::ExpireTrash).unwrap();
}

/// Each name in the trash, with a `!` if it is being erased.
fn trash(rig: &Rig) -> Vec<String> {
    let mut all: Vec<_> = rig.cluster.trash().collect();
    all.sort_by_key(|trashed| trashed.revision);
    all.iter().map(|own| format!("{}{}", own.volume.name, if own.is_erasing { "!" } else { "" })).collect()
}

#[test]
fn a_deleted_volume_is_erased_only_after_a_day() {
    let mut rig = after_deletion(Rig::new(1), &web());
    assert_eq!(rig.cluster.requests().count(), 0);
    assert_eq!(rig.cluster.reserved(rig.node("hv1").id).disk.0, 0);
    pass(&mut rig, DAY - 1);
    assert_eq!(trash(&rig), ["web-disk0"]);
    pass(&mut rig, 1);
    assert_eq!(rig.woken.len(), 1);
    assert!(rig.assignment("hv1").trash[0].volume.erase);
    rig.settle();
    assert!(trash(&rig).is_empty());
}

#[test]
fn after_undelete_its_request_attaches_the_same_file() {
    let mut rig = after_deletion(Rig::new(2), &web());
    let kept = rig.cluster.trash().next().unwrap().clone();
    undelete(&mut rig, "web-disk0", None).unwrap();
    rig.apply("a", &[&web()]).unwrap();
    let volume = rig.get("volume/web-disk0");
    assert_eq!((volume.id, volume.creation), (kept.volume.id, kept.volume.creation));
    assert!(volume.is_made());
    assert_eq!(rig.get("vm/web").node, Some(kept.node));
    assert!(trash(&rig).is_empty());
}

#[test]
fn without_undelete_an_apply_makes_a_blank_volume() {
    let mut rig = after_deletion(Rig::new(1), &web());
    rig.apply("a", &[&web()]).unwrap();
    assert!(!rig.get("volume/web-disk0").is_made());
    assert_refused(undelete(&mut rig, "web-disk0", None), ErrorCode::Refused, "--as");
}

#[test]
fn a_volume_whose_id_is_taken_comes_back_under_another_and_keeps_its_file() {
    let volume = "{type: volume, id: 5d1e0000-0000-4000-8000-00000000000a, name: v, size: 1g}";
    let mut rig = after_deletion(Rig::new(1), volume);
    rig.apply("a", &[volume]).unwrap();
    undelete(&mut rig, "v", Some("old")).unwrap();
    let assigned = rig.assignment("hv1").volumes.into_iter().find(|own| own.name.as_str() == "old").unwrap();
    assert_ne!(assigned.id, rig.get("volume/v").id);
    assert_eq!(assigned.filed_as, Some(rig.get("volume/v").id));
}

#[test]
fn what_is_being_erased_never_comes_back() {
    let mut rig = after_deletion(Rig::new(1), &web());
    assert_refused(rig.delete_with(&["trash/web-disk0"], None), ErrorCode::NeedsConsent, "in the trash");
    rig.delete(&["trash/web-disk0"]).unwrap();
    assert_refused(undelete(&mut rig, "web-disk0", None), ErrorCode::Refused, "being erased");
}

#[test]
fn a_deletion_with_now_overtakes_one_that_was_bound_for_the_trash() {
    let mut rig = Rig::new(1);
    rig.apply("a", &["{type: volume, name: v, size: 1g}"]).unwrap();
    rig.settle();
    rig.delete(&["volume/v"]).unwrap();
    let late = rig.obedient_report("hv1");
    rig.skips_trash = true;
    rig.delete(&["volume/v"]).unwrap();
    rig.report("hv1", &late);
    rig.settle();
    assert!(trash(&rig).is_empty());
    assert!(rig.find("volume/v").is_none());
}

#[test]
fn a_deletion_promises_the_trash_only_where_the_node_has_one() {
    let promise =
        "the trash keeps volume \"web-disk0\" for up to 24 hours; see `hostler undelete volume web-disk0`";
    for (capabilities, notes) in [(Capabilities::all(), vec![promise]), (Capabilities::NONE, vec![])] {
        let mut rig = Rig::with_capabilities(1, capabilities);
        rig.apply("a", &[&web()]).unwrap();
        rig.settle();
        assert_eq!(rig.delete(&["request/a"]).unwrap().notes, notes);
    }
}

#[test]
fn a_node_that_is_short_of_room_loses_its_oldest_and_no_more() {
    let rig = after_deletion(Rig::new(1), &vm("first", "volumes: [{size: 1g}]"));
    let mut rig = after_deletion(rig, &vm("second", "volumes: [{size: 1g}]"));
    let mut report = rig.obedient_report("hv1");
    report.short_of_room = vec![Location::Local];
    rig.report("hv1", &report);
    rig.report("hv1", &report);
    assert_eq!(trash(&rig), ["first-disk0!", "second-disk0"]);
    rig.settle();
    assert_eq!(trash(&rig), ["second-disk0"]);
}

fn with_trash_on_a_share() -> Rig {
    let mut rig = Rig::new(2);
    rig.add_share();
    after_deletion(rig, &vm("web", "annotations: {nodeName: hv1}, volumes: [{type: volume/nfs, size: 1g}]"))
}

#[test]
fn a_share_goes_after_its_trash() {
    let mut rig = with_trash_on_a_share();
    rig.delete(&["share/nas"]).unwrap();
    rig.settle();
    assert!(rig.find("share/nas").is_some());
    pass(&mut rig, 0);
    rig.settle();
    assert!(rig.find("share/nas").is_none());
    assert!(trash(&rig).is_empty());
}

#[test]
fn another_node_erases_from_a_share_what_a_dead_one_has_kept() {
    let mut rig = with_trash_on_a_share();
    rig.execute(Command::Silent { node: rig.node("hv1").id }).unwrap();
    pass(&mut rig, DAY);
    assert!(rig.assignment("hv2").trash[0].volume.erase);
}

#[test]
fn a_restore_never_erases_a_volume_that_has_come_back_since_its_backup() {
    let mut rig = after_deletion(Rig::new(1), &web());
    let file: Vec<u8> = backup::write(&rig.cluster, 0).flat_map(Result::unwrap).collect();
    undelete(&mut rig, "web-disk0", None).unwrap();
    let mut rig = after_deletion(rig, &vm("later", "volumes: [{size: 1g}]"));
    undelete(&mut rig, "web-disk0", None).unwrap();
    let holdings = Holdings { assignment: Some(rig.assignment("hv1")), ..Holdings::default() };
    let heard = [(rig.node("hv1").id, holdings)].into();
    rig.restore(&file);
    rig.execute(Command::Settle(&heard)).unwrap();
    assert_eq!(trash(&rig), ["later-disk0"]);
    assert!(rig.get("volume/web-disk0").is_made());
}
