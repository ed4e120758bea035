//! What the scheduler refuses in order to keep guests away from the cluster.

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;

#[test]
fn a_nat_subnet_and_a_shares_server_exclude_each_other_in_either_order() {
    let nat = "spec: [{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}]";
    let share = "spec: [{type: share, name: nas, url: 'nfs://10.9.0.50/vms'}]";
    for [first, second] in [[nat, share], [share, nat]] {
        let scheduler = Scheduler::start();
        scheduler.terminal.apply(first, &[]).ok();
        scheduler.terminal.apply(second, &[]).fails(2, "covers 10.9.0.50, the server of share \"nas\"");
    }
}

#[test]
fn only_an_admin_makes_changes_or_deletes_a_flat_network() {
    let scheduler = Scheduler::start();
    let (operator, _node) = (scheduler.user("operator"), ScriptedNode::joined(&scheduler, 1));
    let flat =
        |bridge: &str| format!("spec: [{{type: network/flat, name: lan, parameters: {{bridge: {bridge}}}}}]");
    operator.apply(&flat("br0"), &[]).fails(1, "only an admin");
    scheduler.terminal.apply(&flat("br0"), &[]).ok();
    operator.apply(&flat("br1"), &[]).fails(1, "only an admin");
    operator.run(&["delete", "network", "lan", "--yes"]).fails(1, "only an admin");
    operator.apply("spec: [{type: vm, name: web, vcpus: 1, memory: 1g, nics: [{network: lan}]}]", &[]).ok();
}

#[test]
fn a_node_with_nat_guests_hears_of_each_node_that_joins() {
    let scheduler = Scheduler::start();
    let node = ScriptedNode::joined(&scheduler, 1);
    let nat = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
    scheduler
        .terminal
        .apply(
            &format!(
                "spec: [{nat}, {{type: vm, name: web, vcpus: 1, memory: 1g, nics: [{{network: nat}}]}}]"
            ),
            &[],
        )
        .ok();
    let before = node.assignment().revision;
    let other = ScriptedNode::joined(&scheduler, 2);
    assert!(
        node.assignment_after(before)
            .unwrap()
            .perimeter
            .unwrap()
            .nodes
            .contains(&other.facts.address.unwrap())
    );
    assert_eq!(other.assignment().perimeter, None);
}
