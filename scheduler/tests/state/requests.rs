//! Identity, ownership and updates.

use hostler_api::wire::{ApplyOptions, ErrorCode};
use hostler_model::assigned::ShareDuty;
use hostler_scheduler::Command;

use crate::harness::{NETWORK, Rig, actions, assert_refused, request_id, vm};

const ID: &str = "5d1e0000-0000-4000-8000-00000000000a";

#[test]
fn applying_again_changes_nothing_and_wakes_nobody() {
    let mut rig = Rig::new(2);
    let web = vm("web", "volumes: [{size: 1g}], nics: [{network: net}]");
    assert_eq!(
        actions(&rig.apply("a", &[NETWORK, &web]).unwrap()),
        "net created, web-disk0 created, web-nic0 created, web created"
    );
    let revision = rig.cluster.revision();
    assert_eq!(
        actions(&rig.apply("a", &[&web, NETWORK]).unwrap()),
        "net unchanged, web-disk0 unchanged, web-nic0 unchanged, web unchanged"
    );
    assert_eq!((rig.cluster.revision(), rig.woken.len()), (revision, 0));
}

#[test]
fn only_the_nodes_whose_assignment_changed_are_woken() {
    let mut rig = Rig::new(3);
    let on = |name, node| vm(name, &format!("annotations: {{nodeName: {node}}}, nics: [{{network: net}}]"));
    let ids = |rig: &Rig, names: &[&str]| names.iter().map(|name| rig.node(name).id).collect();
    rig.apply("a", &[NETWORK, &on("a", "hv1")]).unwrap();
    assert_eq!(rig.woken, ids(&rig, &["hv1"]));
    rig.apply("b", &[&on("b", "hv2")]).unwrap();
    assert_eq!(rig.woken, ids(&rig, &["hv1", "hv2"]), "hv1 has a new VXLAN peer");
    rig.apply("c", &[&on("c", "hv2")]).unwrap();
    assert_eq!(rig.woken, ids(&rig, &["hv2"]));
}

#[test]
fn annotations_never_reach_a_node() {
    let mut rig = Rig::new(1);
    rig.apply_annotated(
        "a",
        "example.com/note: marker",
        &[&vm("web", "annotations: {example.com/own: marker}")],
    )
    .unwrap();
    let sent = serde_json::to_string(&rig.assignment("hv1")).unwrap();
    assert!(sent.contains("web"));
    assert!(!sent.contains("marker"));
}

#[test]
fn another_request_may_use_or_restate_a_resource_but_not_change_it_by_name() {
    let mut rig = Rig::new(1);
    rig.apply("owner", &[NETWORK]).unwrap();
    rig.apply("user", &[&vm("a", "nics: [{network: net}]")]).unwrap();
    assert_eq!(actions(&rig.apply("echo", &[NETWORK]).unwrap()), "net reused");
    assert_refused(
        rig.apply("rival", &[&NETWORK.replace("vni: 5", "vni: 6")]),
        ErrorCode::Invalid,
        "belongs to request \"owner\"",
    );
    assert_refused(
        rig.apply("rival", &["{type: network/vxlan, name: net, status: deleted}"]),
        ErrorCode::Invalid,
        "belongs to request \"owner\"",
    );
    assert_eq!(rig.get("network/net").owner.name.as_str(), "owner");
}

#[test]
fn a_change_of_only_the_requests_annotations_is_told() {
    let mut rig = Rig::new(1);
    let mut notes = |annotations| {
        rig.apply_annotated("data", annotations, &["{type: volume, name: data, size: 1g}"]).unwrap().notes
    };
    assert!(notes("").is_empty());
    assert_eq!(notes("same_host: true"), ["request \"data\" has other annotations than before"]);
    assert!(notes("same_host: true").is_empty());
}

#[test]
fn restating_by_id_updates_and_takes_over() {
    let mut rig = Rig::new(1);
    rig.apply("old", &[&format!("{{type: volume, id: {ID}, name: data, size: 1g}}")]).unwrap();
    let creation = rig.get("volume/data").creation;
    let outcome =
        rig.apply("new", &[&format!("{{type: volume, id: {ID}, name: renamed, size: 2g}}")]).unwrap();
    assert_eq!(outcome.notes, ["took over volume \"renamed\" from request \"old\""]);
    assert_eq!(
        (rig.get("volume/renamed").owner.name.as_str(), rig.get("volume/renamed").creation),
        ("new", creation)
    );
    assert!(rig.cluster.request(&request_id("old")).is_none());
}

#[test]
fn a_name_never_comes_to_mean_another_disk() {
    let mut rig = Rig::new(1);
    rig.add_share();
    rig.apply("a", &["{type: volume, name: data, size: 2g, image: a.qcow2}"]).unwrap();
    let id = rig.get("volume/data").id;
    for (edit, cause) in [
        ("{type: volume, name: data, size: 1g, image: a.qcow2}", "shrinking"),
        ("{type: volume/nfs, name: data, size: 2g, image: a.qcow2}", "its type"),
        (&format!("{{type: volume, id: {ID}, name: data, size: 2g, image: a.qcow2}}"), "exists with the id"),
        (
            &format!(
                "{{type: volume, id: {id}, name: old, size: 2g, image: a.qcow2}}, {{type: volume, name: data, size: 2g}}"
            ),
            "twice",
        ),
    ] {
        assert_refused(rig.apply("a", &[edit]), ErrorCode::Invalid, cause);
    }
    assert_eq!(
        actions(&rig.apply("a", &["{type: volume, name: data, size: 3g, image: a.qcow2}"]).unwrap()),
        "data updated"
    );
}

#[test]
fn an_update_that_does_not_fit_is_refused_whole() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[&vm("web", "memory: 4g")]).unwrap();
    assert_refused(
        rig.apply("a", &[&vm("web", "memory: 9g")]),
        ErrorCode::Refused,
        "needs 5 GiB more; 4 GiB is free",
    );
    assert_refused(
        rig.apply("a", &[&vm("web", "memory: 5g"), &vm("db", "memory: 4g")]),
        ErrorCode::Refused,
        "not enough memory",
    );
    assert_refused(
        rig.apply_annotated("a", "nodeName: hv2", &[&vm("web", "memory: 4g")]),
        ErrorCode::Refused,
        "nodeName",
    );
    rig.apply("a", &[&vm("web", "memory: 8g")]).unwrap();
}

#[test]
fn the_requests_of_one_file_are_accepted_together_or_not_at_all() {
    let mut rig = Rig::new(1);
    let file = format!("spec: [{NETWORK}]\n---\nspec: [{}]", vm("web", "nics: [{network: nett}]"));
    assert_refused(
        rig.apply_with(&file, &ApplyOptions::default()),
        ErrorCode::Invalid,
        "did you mean \"net\"?",
    );
    assert!(rig.find("network/net").is_none());
}

#[test]
fn references_are_checked_against_the_whole_cluster() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[NETWORK, &vm("web", "volumes: [{size: 1g}]")]).unwrap();
    for (resource, cause) in [
        (vm("db", "volumes: [web-disk0]"), "already attached to vm \"web\""),
        (vm("db", "volumes: [nothing]"), "there is no volume \"nothing\""),
        (vm("db", &format!("dependencies: [{{object: {{id: {ID}}}}}]")), "no volume or NIC has the id"),
        (vm("db", "volumes: [{type: volume/nfs, size: 1g}]"), "no share"),
        (NETWORK.replace("name: net", "name: twin"), "VNI 5 is taken by network \"net\""),
        (vm("db", "ports: [{host: 80, guest: 80}], nics: [{network: net}]"), "`network/nat`"),
    ] {
        assert_refused(rig.apply("b", &[&resource]), ErrorCode::Invalid, cause);
    }
}

#[test]
fn a_dependency_may_be_on_another_requests_volume_or_nic() {
    let mut rig = Rig::new(1);
    rig.apply("parts", &[NETWORK, "{type: volume, name: v, size: 1g}", "{type: nic, name: n, network: net}"])
        .unwrap();
    let (volume, nic) = (rig.get("volume/v").id, rig.get("nic/n").id);
    rig.apply(
        "a",
        &[&vm("web", &format!("dependencies: [{{object: {{id: {nic}}}}}, {{object: {{id: {volume}}}}}]"))],
    )
    .unwrap();
    let assigned = rig.assignment("hv1").vms.remove(0);
    assert_eq!((assigned.disks[0].volume, assigned.nics[0].id), (volume, nic));
}

#[test]
fn a_device_keeps_its_slot_and_a_nic_its_addresses_through_updates() {
    let mut rig = Rig::new(1);
    let web = |volumes: &str, extra: &str| {
        vm("web", &format!("volumes: [{volumes}], nics: [{{network: net}}], {extra}"))
    };
    rig.apply("a", &[NETWORK, &web("{name: a, size: 1g}, {name: b, size: 1g}", "")]).unwrap();
    let before = rig.assignment("hv1").vms.remove(0);
    rig.apply("a", &[NETWORK, &web("{name: c, size: 1g}, {name: b, size: 1g}", "status: poweroff")]).unwrap();
    let after = rig.assignment("hv1").vms.remove(0);
    assert_eq!(
        (&after.nics, after.disks[1], after.machine.as_str()),
        (&before.nics, before.disks[1], "pc-q35-7.2")
    );
    assert_eq!((after.disks[0].slot, after.generation), (3, before.generation + 1));
}

#[test]
fn prune_removes_nothing_when_what_replaces_it_does_not_fit() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[&vm("web", "")]).unwrap();
    let prune = ApplyOptions { prune: true, erase: None };
    let renamed = format!("{{id: a, spec: [{}]}}", vm("web2", "memory: 99g"));
    assert_refused(rig.apply_with(&renamed, &prune), ErrorCode::Refused, "does not fit");
}

#[test]
fn an_update_may_bring_its_own_share() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[&vm("web", "")]).unwrap();
    rig.apply(
        "a",
        &["{type: share, name: nas, path: /mnt}", &vm("web", "volumes: [{type: volume/nfs, size: 1g}]")],
    )
    .unwrap();
    rig.settle();
    assert!(rig.get("volume/web-disk0").is_made());
}

#[test]
fn one_node_makes_a_shares_folder_and_another_steps_in_if_it_falls_silent() {
    let mut rig = Rig::new(2);
    let duties = |rig: &Rig| ["hv1", "hv2"].map(|node| rig.assignment(node).shares[0].duty);
    rig.apply("a", &["{type: share, name: nas, path: /mnt}"]).unwrap();
    rig.obey("hv1");
    rig.obey("hv2");
    assert_eq!(duties(&rig), [ShareDuty::MakeFolder, ShareDuty::Use]);
    rig.execute(Command::Silent { node: rig.node("hv1").id }).unwrap();
    rig.obey("hv2");
    assert_eq!(duties(&rig), [ShareDuty::Use, ShareDuty::MakeFolder]);
    rig.obey("hv2");
    assert_eq!(duties(&rig), [ShareDuty::Use, ShareDuty::Use]);
}

#[test]
fn renaming_a_vm_never_swaps_its_inline_disks_for_blank_ones() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[&vm("web", &format!("id: {ID}, volumes: [{{size: 1g}}]"))]).unwrap();
    let disk = rig.get("volume/web-disk0").id;
    let renamed = |extra: &str| vm("www", &format!("id: {ID}, volumes: [{{size: 1g, {extra}}}]"));
    assert_refused(rig.apply("a", &[&renamed("")]), ErrorCode::Invalid, "`renamed_from: web`");
    rig.apply("a", &[&renamed(&format!("id: {disk}"))]).unwrap();
    assert_eq!(rig.get("volume/www-disk0").id, disk);
}

#[test]
fn taking_out_an_unnamed_disk_never_shifts_the_next_onto_it() {
    let mut rig = Rig::new(1);
    let with = |volumes: &str| vm("web", &format!("volumes: [{volumes}]"));
    rig.apply("a", &[&with("{size: 1g}, {size: 2g}")]).unwrap();
    assert_refused(rig.apply("a", &[&with("{size: 2g}")]), ErrorCode::Invalid, "give it `name: disk1`");
    assert_eq!(
        actions(&rig.apply("a", &[&with("{name: disk1, size: 2g}")]).unwrap()),
        "web-disk1 unchanged, web updated"
    );
}

#[test]
fn a_disk_is_pruned_only_from_a_vm_that_stops() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[&vm("web", "volumes: [{size: 1g}]")]).unwrap();
    rig.settle();
    let prune = ApplyOptions { prune: true, erase: Some("yes".into()) };
    let without = |extra| format!("{{id: a, spec: [{}]}}", vm("web", extra));
    assert_refused(rig.apply_with(&without(""), &prune), ErrorCode::Invalid, "in use by vm \"web\"");
    rig.apply_with(&without("status: poweroff"), &prune).unwrap();
}
