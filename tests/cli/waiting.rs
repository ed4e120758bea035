//! A queue of requests that wait at the search bound.

use hostler_model::value::ByteSize;

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::until;

/// Five nodes whose memory adds up to that of [`hard_request`]. Its even sizes cannot fill their odd ones.
fn odd_nodes(scheduler: &Scheduler) -> Vec<ScriptedNode> {
    let node = |(number, memory)| {
        let mut node = ScriptedNode::joined(scheduler, number);
        node.facts.capacity.memory = ByteSize::mib(memory);
        node.obey();
        node
    };
    (1..).zip([761, 767, 775, 781, 786 + 32]).map(node).collect()
}

fn hard_request(id: usize) -> String {
    let vms = (0..30)
        .map(|number| format!("{{type: vm, name: r{id}v{number}, vcpus: 1, memory: {}m}}", 100 + 2 * number));
    format!("{{id: r{id}, spec: [{}]}}\n", Vec::from_iter(vms).join(", "))
}

#[test]
fn a_silent_node_is_marked_and_a_request_is_placed_while_many_searches_are_due() {
    let scheduler = Scheduler::with_settings("unreachable_after_seconds = 10");
    let (terminal, mut nodes) = (&scheduler.terminal, odd_nodes(&scheduler));
    terminal
        .apply("{annotations: {nodeName: hv5}, spec: [{type: vm, name: web, vcpus: 1, memory: 32m}]}", &[])
        .ok();
    terminal.apply(&Vec::from_iter((0..100).map(hard_request)).join("---\n"), &[]).ok();
    assert!(terminal.get("request", "r99")["message"].as_str().unwrap().contains("bound"));

    // Each of these once ran every search to its bound, on the thread that also watches the nodes.
    let _silent = ScriptedNode::joined(&scheduler, 9);
    until("the silent node is marked", || {
        nodes.iter_mut().for_each(ScriptedNode::obey);
        terminal.run(&["stop", "web"]).ok();
        terminal.run(&["start", "web"]).ok();
        terminal.get("node", "hv9")["phase"] == "Unreachable"
    });
    assert_eq!(terminal.get("request", "r0")["phase"], "Placed");
}
