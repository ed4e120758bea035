//! Commands that promise only what holds.

use hostler_model::node::Virtualization;
use hostler_model::value::ByteSize;

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::until;

const SHARE: &str = "{id: nas, spec: [{type: share, name: nas, path: /nas}]}";

fn vm(name: &str, extra: &str) -> String {
    format!("{{id: {name}, spec: [{{type: vm, name: {name}, vcpus: 1, memory: 1g, {extra}}}]}}")
}

/// Nodes that all have the share.
fn nodes_on_a_share<const N: usize>(scheduler: &Scheduler) -> [ScriptedNode; N] {
    scheduler.terminal.apply(SHARE, &[]).ok();
    std::array::from_fn(|number| ScriptedNode::joined(scheduler, number as u8 + 1))
}

/// Applies it while only hv1 takes new work.
fn put_on_hv1(scheduler: &Scheduler, request: &str) {
    scheduler.terminal.run(&["node", "cordon", "-l", "kubernetes.io/hostname!=hv1"]).ok();
    scheduler.terminal.apply(request, &[]).ok();
    scheduler.terminal.run(&["node", "uncordon", "--all"]).ok();
}

#[test]
fn a_drain_names_the_guests_that_are_not_hostlers_and_fails_unless_told_to_ignore_them() {
    let scheduler = Scheduler::start();
    let (terminal, mut node) = (&scheduler.terminal, ScriptedNode::joined(&scheduler, 1));
    node.facts.foreign_guests.insert("old-router".to_owned());
    node.obey();
    assert!(terminal.run(&["describe", "node", "hv1"]).ok().contains("old-router"));
    for flags in [&["--dry-run"][..], &["--no-wait"], &[]] {
        terminal.run(&[&["node", "drain", "hv1"], flags].concat()).fails(1, "\"old-router\"");
    }
    assert!(terminal.run(&["node", "drain", "hv1", "--ignore-foreign"]).ok().contains("drained"));
}

#[test]
fn describe_and_plan_lose_name_the_same_node_for_each_vm() {
    let scheduler = Scheduler::start();
    let _nodes = nodes_on_a_share::<3>(&scheduler);
    put_on_hv1(&scheduler, &vm("web", "count: 4, volumes: [{type: volume/nfs, size: 1g}]"));
    let plan: serde_json::Value =
        serde_json::from_str(&scheduler.terminal.run(&["plan", "--lose", "hv1", "-o", "json"]).ok()).unwrap();
    let vms = plan["vms"].as_array().unwrap();
    assert_eq!(vms.len(), 4);
    for planned in vms {
        let described =
            scheduler.terminal.get("vm", planned["name"].as_str().unwrap())["failover"]["message"]
                .to_string();
        assert!(
            described.contains(&format!("restart on {}", planned["node"].as_str().unwrap())),
            "{described} {planned}"
        );
    }
}

#[test]
fn nothing_is_promised_to_fail_over_from_the_only_schedulers_host() {
    let scheduler = Scheduler::start();
    let [mut first, _second] = nodes_on_a_share(&scheduler);
    first.facts.address =
        Some(*hostler_api::local::addresses().first().expect("this test needs a host with an address"));
    first.obey();
    put_on_hv1(&scheduler, &vm("web", "volumes: [{type: volume/nfs, size: 1g}]"));
    let planned = scheduler.terminal.run(&["plan", "--lose", "hv1"]);
    assert_eq!(planned.code, Some(1));
    assert!((planned.stdout + &planned.stderr).contains("nothing fails over until a scheduler is back"));
    assert_eq!(scheduler.terminal.get("vm", "web")["failover"]["possible"], false);
}

#[test]
fn a_cpu_model_that_no_node_runs_is_refused_with_those_that_can() {
    let scheduler = Scheduler::start();
    let terminal = &scheduler.terminal;
    let _nodes = [(1, "Nehalem"), (2, "Nehalem Haswell")].map(|(number, models)| {
        let mut node = ScriptedNode::joined(&scheduler, number);
        node.facts.cpu.models = models.to_owned();
        node.obey();
        node
    });
    put_on_hv1(&scheduler, &vm("web", ""));
    terminal.apply(&vm("web", "cpu_model: Skylake-Server"), &[]).fails(2, "Haswell, Nehalem");
    terminal.apply(&vm("web", "cpu_model: Haswell"), &[]).fails(1, "cannot run the model Haswell");
    terminal.run(&["node", "cordon", "hv1"]).ok();
    terminal.apply(&vm("db", "cpu_model: Haswell"), &[]).ok();
    assert_eq!(terminal.get("vm", "db")["node"], "hv2");
}

#[test]
fn under_kvm_a_running_guest_moves_only_to_a_cpu_of_the_same_vendor() {
    let scheduler = Scheduler::start();
    let _nodes = [(1, "Intel"), (2, "AMD")].map(|(number, vendor)| {
        let mut node = ScriptedNode::joined(&scheduler, number);
        node.facts.virtualization = Some(Virtualization::Kvm);
        node.facts.cpu.vendor = vendor.to_owned();
        node.obey();
        node
    });
    put_on_hv1(&scheduler, &vm("web", ""));
    scheduler.terminal.run(&["node", "drain", "hv1", "--dry-run"]).fails(1, "another maker's");
    scheduler.terminal.run(&["stop", "web"]).ok();
    scheduler.terminal.run(&["node", "drain", "hv1", "--dry-run"]).ok();
}

#[test]
fn each_qemus_own_memory_counts_and_a_node_that_is_past_it_loses_nothing() {
    let scheduler = Scheduler::start();
    let (terminal, mut node) = (&scheduler.terminal, ScriptedNode::joined(&scheduler, 1));
    node.facts.capacity.memory = ByteSize::gib(3);
    node.obey();
    terminal.apply(&vm("old", "count: 3"), &[]).ok();
    node.facts.vm_overhead = ByteSize::mib(128);
    node.obey();
    assert!(terminal.list("vms").iter().all(|vm| vm["phase"] == "Running"));

    terminal.run(&["delete", "vm", terminal.list("vms")[0]["name"].as_str().unwrap(), "--yes"]).ok();
    node.obey();
    terminal.apply(&vm("new", ""), &[]).ok();
    assert_eq!(terminal.get("vm", "new")["phase"], "Pending");
    terminal.apply(&vm("new", "").replace("1g", "640m"), &[]).ok();
    assert_eq!(terminal.get("vm", "new")["node"], "hv1");
}

#[test]
fn a_detached_volume_on_a_share_is_grown_and_deleted_while_its_last_node_is_dead() {
    let scheduler = Scheduler::with_settings("unreachable_after_seconds = 3");
    let [mut first] = nodes_on_a_share(&scheduler);
    let volumes = |size: &str| {
        format!(
            "{{id: v, spec: [{{type: volume/nfs, name: a, size: {size}}}, {{type: volume/nfs, name: b, size: 1g}}]}}"
        )
    };
    scheduler.terminal.apply(&volumes("1g"), &[]).ok();
    until("they are made", || {
        first.obey();
        scheduler.terminal.list("volumes").iter().all(|volume| volume["phase"] == "Ready")
    });
    let mut second = ScriptedNode::joined(&scheduler, 2);
    until("hv1 is dead", || {
        second.obey();
        scheduler.terminal.get("node", "hv1")["phase"] == "Unreachable"
    });
    scheduler.terminal.apply(&volumes("2g"), &[]).ok();
    scheduler.terminal.run(&["delete", "volume", "b", "--yes"]).ok();
    let mut given: Vec<_> =
        second.assignment().volumes.iter().map(|volume| (volume.size, volume.erase)).collect();
    given.sort();
    assert_eq!(given, [(ByteSize::gib(1), true), (ByteSize::gib(2), false)]);
}
