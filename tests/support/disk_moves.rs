//! Takes a disk move to a stage by letting its agent run a moment at a time, kills something, and checks what is left.

use crate::kills::{Victim, kill, signal_agent, step_agent};
use crate::lab::{Lab, request, roaming_vm, vlan};
use crate::support::{files, until};
use crate::writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Ordered,
    Copying,
    /// The guest is paused, and still has the old file.
    Paused,
    /// The guest has the new file, and nothing is recorded.
    Switched,
    /// The ledger has the handover, and the old file is still there.
    Committed,
}

pub const STAGES: [Stage; 5] =
    [Stage::Ordered, Stage::Copying, Stage::Paused, Stage::Switched, Stage::Committed];

/// Prints the number of the stage, or 5 once the move is past them all.
const STAGE_NOW: &str = r#"if ! test -e "$old"; then echo 5
    elif is_handed_over; then echo 4
    else case $status in
        *"<domstatus state='paused'"*"<mirror"*) echo 2 ;;
        *"<domstatus state='paused'"*) echo 3 ;;
        *"<mirror"*) echo 1 ;;
        *) echo 0 ;;
    esac; fi"#;

fn file_of(lab: &Lab, id: &str) -> String {
    lab.sh("node1", &format!("find /run/lab/host/state/volumes /run/lab/share -name '{id}.*.qcow2'"))
}

/// Orders a move, and leaves the agent frozen. Returns whether that was at the stage, and not past it.
fn hold_at(lab: &Lab, stage: Stage, id: &str, place: &[&str]) -> bool {
    let old = file_of(lab, id);
    signal_agent(lab, "STOP");
    lab.run(&[&["volume", "move", id, "--no-wait"], place].concat()).ok();
    step_agent(lab, &format!("old={old}; {STAGE_NOW}"), stage as u8)
}

fn until_at_rest(lab: &Lab, id: &str) {
    until("the move has ended", || {
        lab.get("volume", id)["settled"] == true
            && lab.get("vm", "db")["settled"] == true
            && files(&lab.path("node1/state/agent/moves")).is_empty()
            && lab.domains("node1") == ["running"]
    });
    assert_eq!(file_of(lab, id).lines().count(), 1, "a file is left over");
}

/// Each case is tried in both directions. Without a victim, the whole host crashes.
pub fn interrupt_disk_moves(lab: &Lab, cases: impl IntoIterator<Item = (Stage, Option<Victim>)>) {
    lab.realize(&request("db", &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["file"], "")]));
    let (id, share) = (lab.field("volume", "db-disk1", "id"), lab.list("shares")[0]["name"].clone());
    let places: [&[&str]; 2] = [&["--local"], &["--share", share.as_str().unwrap()]];
    let is_shared = || lab.field("volume", &id, "type") == "volume/nfs";
    let move_to =
        |shared: bool| drop(lab.run(&[&["volume", "move", &id], places[usize::from(shared)]].concat()).ok());
    let mut writer = Writer::start(lab, "db", "vdb");
    for ((stage, victim), to_share) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        eprintln!("kill {victim:?} at {stage:?}, on the way to {:?}", places[usize::from(to_share)]);
        until("the agent is frozen at the stage", || {
            move_to(!to_share);
            let is_held = hold_at(lab, stage, &id, places[usize::from(to_share)]);
            if !is_held {
                signal_agent(lab, "CONT");
                until_at_rest(lab, &id);
            }
            is_held
        });
        match victim {
            Some(victim) => kill(lab, victim),
            None => ["crash", "heal"].into_iter().for_each(|fault| lab.fault("node1", fault)),
        }
        signal_agent(lab, "CONT");
        until_at_rest(lab, &id);
        assert!(stage < Stage::Committed || is_shared() == to_share, "a commit was taken back");
        assert_eq!(file_of(lab, &id).starts_with("/run/lab/share"), is_shared());
        assert_eq!(writer.verify(lab), victim.is_some(), "whether it kept its boot");
        if victim.is_none() {
            writer = Writer::start(lab, "db", "vdb");
        }
    }
}
