//! Volumes that are copies of others, and clones.

use hostler_api::wire::{ErrorCode, NewClone};
use hostler_model::assigned::{CopySource, Verb};
use hostler_scheduler::Command;

use crate::harness::{NETWORK, Rig, assert_refused, vm};
use crate::upkeep::end_tasks;

const GOLDEN: &str = "{type: volume, name: golden, size: 1g}";

fn copy(name: &str, of: &str) -> String {
    format!("{{type: volume, name: {name}, size: 1g, image: {{volume: {of}}}}}")
}

#[test]
fn a_snapshot_is_lent_only_to_the_nodes_that_copy_it_and_only_until_they_have() {
    let mut rig = Rig::new(3);
    rig.fill_hv1("golden", "", &[GOLDEN]);
    rig.apply_annotated("copy", "nodeName: hv2", &[&copy("copy", "golden")]).unwrap();
    let task = rig.assignment("hv1").volumes[0].task.unwrap();
    assert_eq!((task.verb, rig.assignment("hv1").loans.len()), (Verb::Take, 0));
    assert_refused(rig.delete(&["volume/golden"]), ErrorCode::Refused, "is being copied");

    end_tasks(&mut rig, "hv1", None);
    assert_eq!(rig.assignment("hv1").loans[0].readers, [rig.node("hv2").key.to_string()]);
    let source = rig.assignment("hv2").copies.into_values().next();
    assert!(matches!(source, Some(CopySource::Snapshot { tag, sender: Some(_), .. }) if tag == task.tag));

    rig.obey("hv2");
    assert_eq!(rig.assignment("hv1").loans, []);
    end_tasks(&mut rig, "hv1", None);
    assert_eq!(rig.get("volume/golden").snapshots(), None);
    rig.delete(&["volume/golden"]).unwrap();
    rig.settle();
    rig.apply_annotated("copy", "nodeName: hv2", &[&copy("copy", "golden")]).unwrap();
}

#[test]
fn a_copy_that_could_never_be_made_is_refused() {
    let mut rig = Rig::new(1);
    rig.fill_hv1("golden", "", &[GOLDEN]);
    for (resources, why) in [
        (vec![copy("a", "gold")], "there is no volume \"gold\""),
        (vec![copy("a", "b"), copy("b", "a")], "a copy of itself"),
        (vec![copy("a", "golden, snapshot: x")], "has no snapshot \"x\""),
        (vec![copy("a", "golden").replace("1g", "1m")], "does not fit"),
    ] {
        assert_refused(
            rig.apply("copy", &resources.iter().map(String::as_str).collect::<Vec<_>>()),
            ErrorCode::Invalid,
            why,
        );
    }
}

#[test]
fn a_clone_has_none_of_the_addresses_of_its_original() {
    let mut rig = Rig::new(1);
    let parts = "labels: {tier: db}, volumes: [{size: 1g, protect: true}], \
                 nics: [{network: net, ip_addresses: [10.0.0.9], hw_addr: '52:54:00:00:00:09'}]";
    rig.fill_hv1("db", "", &[NETWORK, &vm("db", parts)]);
    let order = NewClone { name: "new".parse().unwrap(), count: None, snapshot: None };
    rig.execute(Command::Clone { vm: &"db".parse().unwrap(), order: &order }).unwrap();
    let [old, new] = ["db", "new"].map(|vm| rig.get(&format!("nic/{vm}-nic0")).lease().unwrap());
    assert!(old.mac != new.mac && old.addresses != new.addresses);
    assert_eq!(rig.get("vm/new").labels, rig.get("vm/db").labels);
    assert!(!rig.get("volume/new-disk0").volume().unwrap().protect);
    let again = rig.execute(Command::Clone { vm: &"db".parse().unwrap(), order: &order });
    assert_refused(again, ErrorCode::Refused, "choose another name");
}
