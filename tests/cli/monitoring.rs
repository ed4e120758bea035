//! Events, `get --watch`, metrics and the log.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::Value;

use crate::host::NodeFolder;
use crate::scheduler::Scheduler;
use crate::support::holds_text;

const VM: &str = "spec: [{type: vm, name: 'we\"b', vcpus: 1, memory: 1g}]";

#[test]
fn events_say_who_did_what_and_outlast_a_restart() {
    let mut scheduler = Scheduler::start();
    let operator = scheduler.user("operator");
    NodeFolder::joined(&scheduler, "hv1");
    (0..2).for_each(|_| drop(operator.apply(VM, &[]).ok()));
    operator.run(&["stop", "we\"b", "--force"]).ok();
    operator.run(&["node", "cordon", "hv1"]).fails(1, "needs the role admin");
    scheduler.terminal.run(&["node", "label", "hv1", "a=b"]).ok();
    scheduler.terminal.run(&["delete", "vm", "we\"b"]).ok();
    assert!(holds_text(
        &scheduler.folder.path().join("log"),
        "stop vm/we\"b actor=\"a-operator\" detail=\"by force\""
    ));
    scheduler.restart();
    let told = |words: &[&str]| {
        let events: Vec<Value> =
            serde_json::from_str(&scheduler.terminal.run(&[&["events", "-o", "json"], words].concat()).ok())
                .unwrap();
        events
            .iter()
            .map(|event| {
                ["actor", "action", "message"]
                    .map(|field| event[field].as_str().unwrap())
                    .join(" ")
                    .trim()
                    .to_owned()
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(told(&["vm/we\"b"]), ["a-operator created", "a-operator stop by force", "admin deleted"]);
    assert!(
        matches!(&told(&["nodes"])[..], [joined, labelled] if joined.ends_with("joined from 127.0.0.1") && labelled == "admin updated a=b")
    );
    assert_eq!(told(&["-n", "1"]), ["admin deleted"]);
}

#[test]
fn a_watch_prints_each_change_once() {
    let scheduler = Scheduler::start();
    scheduler.terminal.apply(VM, &[]).ok();
    let watch = |words: &[&str]| {
        let mut child = scheduler.terminal.command(words).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (child, move || lines.next().unwrap().unwrap())
    };
    let ((table, mut row), (json, mut event)) =
        (watch(&["get", "vms", "--watch"]), watch(&["events", "--watch", "-o", "json"]));
    assert!(row().starts_with("NAME"));
    assert!(row().contains("Pending"));
    assert!(event().contains("created"));
    scheduler.terminal.apply(&VM.replace("1g", "2g"), &[]).ok();
    assert!(row().contains("2GiB"));
    assert!(event().contains("updated"));
    scheduler.terminal.run(&["delete", "vm", "we\"b"]).ok();
    assert!(row().contains("Deleted"));
    assert!(event().contains("deleted"));
    for mut child in [table, json] {
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}

#[test]
fn the_metrics_have_all_that_the_example_alerts_ask_for_and_can_be_served_to_anyone() {
    let address = std::net::TcpListener::bind("127.0.0.77:0").unwrap().local_addr().unwrap();
    let scheduler = Scheduler::with_settings(&format!("metrics_listen = \"{address}\""));
    NodeFolder::joined(&scheduler, "hv1");
    scheduler.terminal.apply(VM, &[]).ok();
    let metrics = scheduler.user("viewer").run(&["metrics"]).ok();
    for line in [
        r#"hostler_vm_phase{vm="we\"b",node="",phase="Pending"} 1"#,
        "hostler_requests_waiting 1",
        r#"hostler_node_ready{node="hv1"} 0"#,
        r#"{kind="user",name="a-viewer"}"#,
    ] {
        assert!(metrics.contains(line), "{line}\n{metrics}");
    }
    let rules = include_str!("../../examples/prometheus/alerts.yml");
    let asked: Vec<_> = rules
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("hostler_"))
        .collect();
    assert!(asked.len() > 8);
    asked.iter().for_each(|name| {
        assert!(metrics.contains(&format!("# TYPE {} ", name.trim_end_matches("_total"))), "{name}")
    });
    for (path, answer) in [
        ("/metrics", "hostler_requests_waiting 1"),
        ("/healthz", "ok"),
        ("/readyz", "ok"),
        ("/v1/vms", " 404 "),
    ] {
        let (mut stream, mut said) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut said))
            .unwrap();
        assert!(said.contains(answer), "{said}");
    }
}
