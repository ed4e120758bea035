//! What passes between a node and the scheduler. The assignment itself is [`hostler_model::assigned`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Usage;
use hostler_model::assigned::{Assignment, Boot};
use hostler_model::kinds::Location;
use hostler_model::node::Facts;
use hostler_model::value::{Creation, Id, Labels, Name, Taint, is_default};
use serde::{Deserialize, Serialize};

use super::JobStatus;

/// `POST /v1/join`, with `Authorization: Bearer <token id>.<secret>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub name: Name,
    /// The scheduler makes an id when this is left out.
    pub id: Option<Id>,
    /// A certificate signing request in PEM. Only its public key is used.
    pub signing_request: String,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub taints: Vec<Taint>,
    #[serde(default)]
    pub facts: Facts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinReply {
    pub id: Id,
    pub certificate: String,
    pub ca: String,
    /// What the person who has joined the host should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// `POST /v1/nodes/{id}/certificate`, which answers as a join does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renewal {
    /// A certificate signing request for the key that the node already has.
    pub signing_request: String,
}

/// `GET /v1/nodes/{id}/assignment`: answers 200 once there is one newer than `after`, 202 with the calls
/// that came after `heard`, or else 204.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AssignmentQuery {
    pub after: u64,
    pub wait_ms: u64,
    /// The number of the last call that the node was told of.
    pub heard: u64,
    /// These two are a [`HostClaim`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Id>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
}

impl AssignmentQuery {
    pub fn claim(&self) -> Option<HostClaim> {
        self.host.map(|id| HostClaim { id, is_copy: self.is_copy })
    }
}

/// Which host an agent runs on. It guards against a mistake, and not against a host that lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostClaim {
    pub id: Id,
    /// The agent knows that its state folder was last used on another host.
    pub is_copy: bool,
}

/// `POST /v1/nodes/{id}/heartbeat`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The agent makes a new id each time that it starts.
    pub run: Id,
    /// Numbers the reports of one run, so that a late one is ignored.
    pub sequence: u64,
    /// The report is left out while the scheduler has the latest one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    /// This is sent only when it has been measured anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostClaim>,
}

impl Heartbeat {
    pub fn new(run: Id, sequence: u64, report: Option<Report>) -> Self {
        Self { run, sequence, report, usage: None, host: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The scheduler does not have the report that the heartbeat named.
    pub resend: bool,
    pub interval_ms: u64,
    /// The node should renew its certificate. The scheduler says when, so that no other clock matters.
    #[serde(default)]
    pub renew: bool,
    /// Where there are several schedulers, the addresses of all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<String>,
    /// The node has been promoted, and should ask for its orders as a member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_member: bool,
}

/// `POST /v1/nodes/{id}/holdings`, when a poll is refused with `needs-holdings`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holdings {
    /// The latest assignment that the node has had.
    pub assignment: Option<Assignment>,
    /// The moves that it has, or may have, handed over.
    pub handed_over: BTreeSet<Id>,
    pub received: BTreeSet<Id>,
    /// It has been told that it is no member, so nothing that it once had is its own.
    pub is_disowned: bool,
}

/// All that a node knows, as of one assignment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub revision: u64,
    pub facts: Facts,
    /// Why the node can take no work.
    pub problem: Option<String>,
    pub statuses: BTreeMap<Id, Status>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub moves: BTreeMap<Id, MoveStatus>,
    /// The work on snapshots that has ended, by volume.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<Id, TaskEnd>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<Id, JobStatus>,
    /// What the node has erased from the trash.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub erased: BTreeSet<Creation>,
    /// Where the node needs the room that its trash takes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short_of_room: Vec<Location>,
}

impl Report {
    /// The most bytes in one message.
    const MESSAGE_BYTES: usize = 1_500;

    /// Shortens each long message in its middle, since a cause or a remedy comes last.
    pub fn clip_messages(&mut self) {
        let of_moves = self.moves.values_mut().filter_map(|status| match status {
            MoveStatus::Working(why) | MoveStatus::Failed(why) | MoveStatus::Aborted(why) => Some(why),
            _ => None,
        });
        let of_jobs = self.jobs.values_mut().filter_map(|status| match status {
            JobStatus::Working(progress) => Some(&mut progress.doing),
            JobStatus::Failed(why) => Some(why),
            JobStatus::Succeeded(result) => result.prune_failure.as_mut(),
        });
        let messages = (self.statuses.values_mut().map(|status| &mut status.message))
            .chain(self.tasks.values_mut().filter_map(|end| end.failure.as_mut()))
            .chain(of_moves)
            .chain(of_jobs)
            .chain(&mut self.problem);
        for message in messages.filter(|message| message.len() > Self::MESSAGE_BYTES) {
            let kept = Self::MESSAGE_BYTES / 2 - 2;
            let cut = message.floor_char_boundary(kept)..message.ceil_char_boundary(message.len() - kept);
            *message = format!("{}…{}", &message[..cut.start], &message[cut.end..]);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskEnd {
    pub number: u64,
    /// A revert that fails has changed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The guest had frozen its file systems for the snapshot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_quiesced: bool,
}

/// How one end of a move stands. The four outcomes are stored on the node before it reports them, and never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveStatus {
    /// The move is under way at this end. The text says what it waits for, if anything.
    Working(String),
    /// The destination cannot take it.
    Failed(String),
    Listening,
    /// The amounts are in bytes. The total grows while the guest writes.
    Sending {
        done: u64,
        total: u64,
    },
    /// The destination has the whole guest, paused.
    Arrived,
    /// The source will never run the VM again under its epoch.
    HandedOver,
    /// The source will never hand over, and why.
    Aborted(String),
    /// The destination may have run the VM.
    Received,
    /// The destination has never run the VM, and never will.
    Refused,
    /// Nothing of the move is left at this end.
    Cleared,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Which VM or volume of that id this is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creation: Option<Creation>,
    /// How a VM's domain differs from its spec, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<Lag>,
    /// The guest has shut itself down, and is left stopped for as long as its VM has these counts of starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shut_down: Option<Boot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guest: Option<Box<GuestStatus>>,
}

/// What a node knows of a VM's guest, or of one of its NICs, beyond its state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuestStatus {
    /// The guest's agent has its port open.
    pub has_agent: bool,
    /// The addresses that the guest says that a NIC has. Nothing vouches for them.
    pub addresses: Vec<IpAddr>,
    /// How often the guest has panicked since its node booted.
    pub panics: u32,
    /// The domain has its UEFI variables beside the volume that the assignment names.
    pub is_firmware_on_volume: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lag {
    /// The generation of the spec that the domain was started from.
    pub generation: u64,
    /// It has other disks than the spec lists.
    pub disks: bool,
    /// It has other CD-ROMs than the spec lists.
    #[serde(skip_serializing_if = "is_default")]
    pub cdroms: bool,
    /// It has not been given all the CPUs or all the memory that it could be given while it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub vcpus: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub memory: bool,
    /// It has been adopted, and still runs as libvirt started it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_adopted: bool,
    /// A device is being plugged or unplugged, and that has not failed yet.
    pub is_changing: bool,
}

impl Status {
    pub fn new(state: State, message: String, creation: Option<Creation>) -> Self {
        Self { state, message, creation, lag: None, shut_down: None, guest: None }
    }

    pub fn panics(&self) -> u32 {
        self.guest.as_ref().map_or(0, |guest| guest.panics)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// On its way to its goal. The message says what it waits for, or why the last try failed.
    Working,
    /// A volume, NIC, network or share is as assigned.
    Ready,
    Running,
    /// A VM runs, but is being shut down.
    Stopping,
    Stopped,
    Paused,
    /// It will not reach its goal until someone changes something.
    Failed,
    /// A share's path exists, without Hostler's folder.
    Blank,
    /// Nothing of it is left, as its deletion asked.
    Gone,
    /// Nothing has a deleted volume open any more, and its file is left for the trash.
    Trashed,
    /// The node cannot see it.
    #[serde(other)]
    Unknown,
}
