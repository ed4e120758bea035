//! What is really used, as nodes report it.

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;

#[test]
fn a_nearly_full_node_raises_a_warning_and_is_chosen_last() {
    let scheduler = Scheduler::start();
    let (mut full, _other) = (ScriptedNode::joined(&scheduler, 1), ScriptedNode::joined(&scheduler, 2));
    full.facts.is_disk_nearly_full = true;
    full.obey();
    assert!(scheduler.terminal.get("node", "hv1")["message"].as_str().unwrap().contains("nearly full"));
    assert!(scheduler.terminal.line("events node/hv1").ok().contains("nearly-full"));
    assert!(
        scheduler.terminal.line("metrics").ok().contains(r#"hostler_node_disk_nearly_full{node="hv1"} 1"#)
    );

    scheduler
        .terminal
        .apply("spec: [{type: vm, name: web, count: 4, vcpus: 1, memory: 1g, volumes: [{size: 1g}]}]", &[])
        .ok();
    assert_eq!(scheduler.terminal.line("get vms -o jsonpath={[*].node}").ok(), "hv2 hv2 hv2 hv2\n");
}
