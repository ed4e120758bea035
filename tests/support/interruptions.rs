//! Holds a migration at a stage by freezing an agent, breaks something, and checks what is left once that is healed.

use crate::lab::{Lab, request, roaming_vm, vlan};
use crate::support::{files, holds_text, until};
use crate::writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Preparing,
    Copying,
    /// The source's QEMU has ended, and nothing is recorded.
    Arrived,
    /// The source has recorded the handover, and the destination has not heard.
    HandedOver,
    /// It runs on the destination, and the source still has its disks.
    Landed,
}

pub const STAGES: [Stage; 5] =
    [Stage::Preparing, Stage::Copying, Stage::Arrived, Stage::HandedOver, Stage::Landed];
/// Each is a target, and what `lab fault` does to it.
pub const FAULTS: [(&str, &str); 7] = [
    ("source", "kill"),
    ("source", "crash"),
    ("source", "isolate"),
    ("destination", "kill"),
    ("destination", "crash"),
    ("destination", "isolate"),
    ("scheduler", "kill"),
];

const AGENT: &str = "$(cat /run/lab/host/daemon.pid)";

/// The lab has two nodes.
pub fn interrupt_migrations(
    lab: &Lab,
    cases: impl IntoIterator<Item = (Stage, (&'static str, &'static str))>,
) {
    lab.realize_on_node1(&request(
        "db",
        &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["file", "nfs"], "")],
    ));
    let mut writer = Writer::start(lab, "db", "vdb vdc");
    for (stage, (whom, fault)) in cases {
        eprintln!("{fault} the {whom} at {stage:?}");
        assert!(STAGES.contains(&stage));
        assert!(FAULTS.contains(&(whom, fault)));
        let from = lab.field("vm", "db", "node");
        let (from, to) = (from.as_str(), if from == "node1" { "node2" } else { "node1" });
        hold_at(lab, stage, from, to);
        let target = match whom {
            "source" => from,
            "destination" => to,
            _ => whom,
        };
        lab.fault(target, fault);
        let heard: Vec<_> =
            [from, to].into_iter().filter(|node| *node != target || fault != "crash").collect();
        for node in heard.iter().filter(|node| **node != target || fault != "kill") {
            lab.sh(node, &format!("kill -CONT {AGENT}"));
        }
        let at_most_one_runs = || {
            let states: Vec<_> = heard.iter().flat_map(|node| lab.domains(node)).collect();
            assert!(states.iter().filter(|state| *state == "running").count() <= 1, "it runs twice");
        };
        if fault == "isolate" {
            until("the cut is noticed", || {
                at_most_one_runs();
                let has_given_up = stage != Stage::Copying || has_recorded(lab, from, "aborted");
                lab.field("node", target, "phase") == "Unreachable"
                    && (has_given_up || lab.get("vm", "db")["transit"].is_null())
            });
        }
        at_most_one_runs();
        lab.fault(target, "heal");
        // The copy is slow, and would go on through the scheduler's outage.
        if (stage, whom) == (Stage::Copying, "scheduler") {
            lab.run(&["migrate", "db", "--cancel"]).ok();
        }
        until("the VM has settled", || {
            at_most_one_runs();
            lab.get("vm", "db")["settled"] == true
                && lab.list("nodes").iter().all(|node| node["phase"] == "Ready")
        });
        let home = lab.field("vm", "db", "node");
        assert!(stage < Stage::HandedOver || home == to, "a handover was taken back");
        lab.until_empty(if home == from { to } else { from });
        until("the move is forgotten", || files(&lab.path(&format!("{home}/state/agent/moves"))).is_empty());
        // The scheduler may still show what a crashed node reported last, so ask the node itself.
        until("it runs at home", || lab.domains(&home) == ["running"]);
        assert_eq!(files(&lab.path(&format!("{home}/state/volumes"))).len(), 2);
        let has_lost_its_memory = match (whom, fault) {
            ("source", "crash") => stage <= Stage::Arrived,
            ("source", "kill") => stage == Stage::Arrived,
            ("destination", "crash") => stage >= Stage::Arrived,
            _ => false,
        };
        assert_eq!(writer.verify(lab), !has_lost_its_memory, "whether it kept its boot");
        if has_lost_its_memory {
            writer = Writer::start(lab, "db", "vdb vdc");
        }
    }
}

/// A file with an extension is only a draft of an entry.
fn has_recorded(lab: &Lab, node: &str, outcome: &str) -> bool {
    let ledger = files(&lab.path(&format!("{node}/state/agent/moves")));
    ledger.iter().any(|file| file.extension().is_none() && holds_text(file, outcome))
}

fn hold_at(lab: &Lab, stage: Stage, from: &str, to: &str) {
    let signal = |node, signal| lab.sh(node, &format!("kill -{signal} {AGENT}"));
    let migrate =
        |bandwidth| lab.run(&["migrate", "db", "--to", to, "--no-wait", "--bandwidth", bandwidth]).ok();
    match stage {
        Stage::Preparing => drop((signal(to, "STOP"), migrate("0B"))),
        Stage::Copying => {
            migrate("1MiB");
            until("the copy is under way", || lab.get("vm", "db")["transit"]["done"].as_u64() > Some(0));
        }
        _ => {
            // libvirt logs this line, then ends the QEMU, and only then answers the agent.
            let log = format!("/var/log/libvirt/qemu/hostler-{}.log", lab.field("vm", "db", "id"));
            std::fs::write(lab.path(&format!("{from}/watching")), "").unwrap();
            lab.sh(
                from,
                &format!(
                    "agent={AGENT}; (tail -n +$(wc -l <{log}) -f {log} | (grep -qm1 reason=migrated; kill -STOP $agent; rm /run/lab/host/watching)) >/dev/null 2>&1 &"
                ),
            );
            migrate("0B");
            until("the source is frozen", || !lab.path(&format!("{from}/watching")).exists());
            until("the source's QEMU has ended", || lab.domains(from).is_empty());
            assert!(!has_recorded(lab, from, "handed_over"), "the source was frozen too late");
        }
    }
    if stage >= Stage::HandedOver {
        signal(to, "STOP");
        signal(from, "CONT");
        until("the handover is recorded", || {
            has_recorded(lab, from, "handed_over") || lab.field("vm", "db", "node") == to
        });
    }
    if stage == Stage::Landed {
        until("the scheduler knows", || lab.field("vm", "db", "node") == to);
        signal(from, "STOP");
        signal(to, "CONT");
        until("it runs there", || lab.domains(to) == ["running"]);
    }
}
