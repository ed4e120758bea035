//! Bounds on what a report, a query and a flood of changes can do.

use hostler_api::wire::ProgressQuery;
use hostler_client::Client;

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;

#[test]
fn a_report_with_huge_messages_is_taken_and_its_messages_are_clipped() {
    let scheduler = Scheduler::start();
    let mut node = ScriptedNode::joined(&scheduler, 1);
    scheduler
        .terminal
        .apply("spec: [{type: volume, name: a, size: 1g}, {type: volume, name: b, size: 1g}]", &[])
        .ok();
    node.report(|report| {
        for status in report.statuses.values_mut() {
            status.state = hostler_api::wire::State::Failed;
            status.message = format!("cannot download {}: it is gone", "x".repeat(2 << 20));
        }
    });
    let volumes = scheduler.terminal.list("volumes");
    let message = volumes[0]["message"].as_str().unwrap();
    assert!(message.len() <= 1_500, "{}", message.len());
    assert!(message.ends_with("it is gone"), "{}", message.len());
}

#[test]
fn an_id_that_is_asked_for_many_times_is_answered_once() {
    let scheduler = Scheduler::start();
    let node = ScriptedNode::joined(&scheduler, 1);
    let (client, query) =
        (Client::new(&scheduler.admin()).unwrap(), ProgressQuery { ids: vec![node.id; 50_000], seen: None });
    assert_eq!(node.runtime.block_on(client.progress(&query)).unwrap().resources.len(), 1);
}

#[test]
fn events_and_the_log_name_every_volume_that_a_deletion_erases() {
    let scheduler = Scheduler::start();
    let terminal = &scheduler.terminal;
    let request =
        "{id: many, spec: [{type: vm, name: web, count: 60, vcpus: 1, memory: 1g, volumes: [{size: 1g}]}]}";
    terminal.apply(request, &[]).ok();
    terminal.apply(&request.replace("id: many", "id: many, annotations: {nodeName: hv1}"), &[]).ok();
    terminal.run(&["delete", "request", "many", "--yes"]).ok();
    let events = terminal.run(&["events"]).ok();
    assert_eq!(
        events.lines().filter(|line| line.contains("deleted") && line.contains("volume/")).count(),
        60
    );
    assert!(events.lines().any(|line| line.contains("request/many") && line.contains("annotations")));
    let log = std::fs::read_to_string(scheduler.folder.path().join("log")).unwrap();
    let deletions = log.lines().filter(|line| line.contains("deleted "));
    assert_eq!(deletions.map(|line| line.matches("volume/").count()).sum::<usize>(), 60);
}
