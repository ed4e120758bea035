//! A node is given only work that its agent knows how to do.

use hostler_model::capability::Capabilities;

use crate::harness::{Rig, vm};

const NAT: &str = "{type: network/nat, name: nat, subnets: [{cidr: 10.1.0.0/24}]}";
const ON_NAT: &str = "nics: [{network: nat}]";

fn upgrade(rig: &mut Rig, node: &str) {
    rig.set_facts(node, |facts| facts.capabilities = Capabilities::all());
}

#[test]
fn work_that_needs_a_capability_waits_for_an_upgraded_node() {
    let download = format!(
        "volumes: [{{size: 1g, image: {{url: 'https://example.org/a', sha256: '{}'}}}}]",
        "a".repeat(64)
    );
    for needs in [ON_NAT, &download] {
        let mut rig = Rig::with_capabilities(2, Capabilities::NONE);
        let waiting = rig.apply("web", &[NAT, &vm("web", needs)]).unwrap().waiting;
        assert!(waiting[0].contains("lacks the capability `perimeter`"), "{waiting:?}");
        upgrade(&mut rig, "hv2");
        assert_eq!(rig.node_of("vm/web"), Some("hv2"));
    }
}

#[test]
fn work_that_needs_none_runs_on_an_older_node() {
    let mut rig = Rig::with_capabilities(1, Capabilities::NONE);
    rig.apply("web", &[&vm("web", "volumes: [{size: 1g, image: a.qcow2}]")]).unwrap();
    assert_eq!(rig.node_of("vm/web"), Some("hv1"));
}

#[test]
fn an_edit_that_needs_a_capability_is_refused_on_an_older_node() {
    let mut rig = Rig::with_capabilities(1, Capabilities::NONE);
    rig.apply("web", &[NAT, &vm("web", "")]).unwrap();
    let error = rig.apply("web", &[NAT, &vm("web", ON_NAT)]).unwrap_err();
    assert!(error.detail.contains("lacks the capability `perimeter`"), "{error:?}");
}

#[test]
fn a_vm_does_not_move_to_a_node_that_would_protect_it_less() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("web", "", &[NAT, &vm("web", ON_NAT)]);
    rig.set_facts("hv2", |facts| facts.capabilities = Capabilities::NONE);
    let error = rig.migrate("web", Some("hv2")).unwrap_err();
    assert!(error.detail.contains("lacks the capability `perimeter`"), "{error:?}");
}

#[test]
fn a_vm_on_an_older_node_may_move_to_another_older_node() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("web", "", &[NAT, &vm("web", ON_NAT)]);
    for node in ["hv1", "hv2"] {
        rig.set_facts(node, |facts| facts.capabilities = Capabilities::NONE);
    }
    rig.migrate("web", Some("hv2")).unwrap();
    assert_eq!(rig.assignment("hv2").moves.len(), 1);
}

#[test]
fn an_upgraded_node_is_woken_to_keep_records() {
    let mut rig = Rig::with_capabilities(1, Capabilities::NONE);
    rig.apply("web", &[&vm("web", "")]).unwrap();
    rig.settle();
    let web = rig.get("vm/web").id;
    assert!(rig.assignment("hv1").records.is_empty());
    assert!(rig.assignment("hv1").origins.contains_key(&web));

    upgrade(&mut rig, "hv1");
    assert!(rig.woken.contains(&rig.node("hv1").id));
    assert!(rig.assignment("hv1").records.contains_key(&web));
    assert!(rig.assignment("hv1").origins.is_empty());
}
