//! The records of a libvirt domain on its way to being a VM.

use hostler_api::wire::{ApiError, ErrorCode, Lag, MoveStatus, NewClone, Outcome};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::node::Capacity;
use hostler_model::value::ByteSize;
use hostler_scheduler::Command;
use serde_json::{Value, json};

use crate::harness::{Rig, assert_refused};

fn with_a_bridge() -> Rig {
    let mut rig = Rig::new(2);
    rig.add_share();
    ["hv1", "hv2"]
        .into_iter()
        .for_each(|node| rig.set_facts(node, |facts| facts.bridges = ["br0".to_owned()].into()));
    rig
}

fn adopt(rig: &mut Rig, mut order: Value) -> Result<Outcome, ApiError> {
    let survey = json!({
        "id": "11111111-2222-4333-8444-555555555555", "name": "old mail", "is_running": true, "definition": "autostart",
        "hardware": {"vcpus": 6, "memory": "1GiB"}, "size": [6, ByteSize::gib(1)],
        "disks": [{"device": "vda", "size": ByteSize(512), "data": ByteSize(0)}],
        "nics": [{"mac": "52:54:00:00:00:01", "bridge": "br0"}],
        "layout": {"machine": "pc-i440fx-7.2", "os": "linux", "disk_bus": "virtio", "nic_model": "virtio", "xml": "<layout/>"},
        "obstacles": [], "notes": [],
    });
    (order["node"], order["domain"]) = ("hv1".into(), "old mail".into());
    let (order, survey) = (serde_json::from_value(order).unwrap(), serde_json::from_value(survey).unwrap());
    rig.execute(Command::Adopt { order: &order, survey: Some(&survey) })
}

/// hv1 says how the adoption has ended, and whether the domain is still the one that libvirt started.
fn end(rig: &mut Rig, status: Option<MoveStatus>, is_adopted: bool) {
    let (mut report, vm) = (rig.obedient_report("hv1"), rig.assignment("hv1").vms.remove(0));
    report.moves.extend(vm.adoption.map(|own| own.id).zip(status));
    report.statuses.retain(|id, _| *id == vm.id);
    report.statuses.values_mut().for_each(|own| own.lag = Some(Lag { is_adopted, ..Lag::default() }));
    rig.report("hv1", &report);
}

#[test]
fn a_domain_is_counted_once_and_its_vm_moves_only_after_a_restart() {
    let mut rig = with_a_bridge();
    rig.set_facts("hv1", |facts| facts.unreserved_use = Capacity { cpus: 6, ..Capacity::default() });
    adopt(&mut rig, json!({"dry_run": true})).unwrap();
    assert_eq!((rig.find("vm/old-mail"), rig.find("network/br0")), (None, None));
    adopt(&mut rig, json!({})).unwrap();
    assert_refused(adopt(&mut rig, json!({"name": "again"})), ErrorCode::Refused, "has the UUID");
    assert_refused(rig.migrate("old-mail", None), ErrorCode::Refused, "is being adopted");
    assert_refused(rig.delete(&["vm/old-mail"]), ErrorCode::Refused, "is being adopted");
    let copy = "{type: volume, name: copy, size: 1g, image: {volume: old-mail-disk0}}";
    assert_refused(rig.apply("copy", &[copy]), ErrorCode::Invalid, "has no data until");

    end(&mut rig, Some(MoveStatus::HandedOver), true);
    end(&mut rig, None, true);
    assert_refused(rig.migrate("old-mail", None), ErrorCode::Refused, "restart it once");
    end(&mut rig, None, false);
    rig.migrate("old-mail", None).unwrap();
}

#[test]
fn the_unfinished_copies_of_a_failed_adoption_are_erased_or_are_lost_with_their_node() {
    let mut rig = with_a_bridge();
    adopt(&mut rig, json!({"share": "nas"})).unwrap();
    end(&mut rig, Some(MoveStatus::Aborted("no room".to_owned())), false);
    let assignment = rig.assignment("hv1");
    assert!(
        assignment.volumes[0].erase
            && !assignment.volumes[0].to_trash
            && assignment.vms[0].adoption.is_some()
    );
    rig.delete(&["request/old-mail"]).unwrap();
    rig.settle();

    adopt(&mut rig, json!({"share": "nas"})).unwrap();
    assert_refused(rig.remove_node("hv1", false), ErrorCode::Refused, "would lose");
    rig.remove_node("hv1", true).unwrap();
    assert_eq!((rig.find("vm/old-mail"), rig.find("volume/old-mail-disk0")), (None, None));
}

#[test]
fn a_clone_goes_only_where_its_layout_can_run() {
    let mut rig = with_a_bridge();
    adopt(&mut rig, json!({})).unwrap();
    end(&mut rig, Some(MoveStatus::HandedOver), true);
    rig.settle();
    rig.set_facts("hv2", |facts| facts.capabilities = Capabilities::all() - Capability::Adoption.when(true));
    let order = NewClone { name: "new".parse().unwrap(), count: None, snapshot: None };
    rig.execute(Command::Clone { vm: &"old-mail".parse().unwrap(), order: &order }).unwrap();
    assert_eq!(rig.node_of("vm/new"), None);
    rig.set_facts("hv2", |facts| {
        (facts.capabilities, facts.machine) = (Capabilities::all(), Some("pc-q35-6.2".to_owned()))
    });
    assert_eq!(rig.node_of("vm/new"), None);
    rig.set_facts("hv2", |facts| facts.machine = Some("pc-q35-8.2".to_owned()));
    let vm = rig.assignment("hv2").vms.remove(0);
    assert_eq!((vm.machine.as_str(), vm.layout.is_some()), ("pc-i440fx-7.2", true));
}
