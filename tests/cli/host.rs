//! Joining a test's scheduler, with no agent.

use std::process::Command;

use hostler_api::ClientConfig;
use hostler_api::tls::{Identity, Subject};
use hostler_api::wire::{Heartbeat, Report, State, Status};
use hostler_client::Client;
use hostler_model::assigned::{Assignment, Goal, ShareDuty};
use hostler_model::node::{Capacity, Facts};
use hostler_model::value::{ByteSize, Id};

use crate::scheduler::Scheduler;
use crate::support::{BINARY, Ran, run};

/// A host that has nothing but its own folders.
pub struct NodeFolder(pub tempfile::TempDir);

impl NodeFolder {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings =
            format!("libvirt_uri = \"qemu+unix:///system?socket={}/none\"", folder.path().display());
        std::fs::write(folder.path().join("agent.toml"), settings).unwrap();
        Self(folder)
    }

    pub fn join(&self, token: &str, name: &str, flags: &[&str]) -> Ran {
        let mut command = Command::new(BINARY);
        command.args(["join", token, "--name", name]).args(flags);
        run(command.env("HOSTLER_SETTINGS_DIR", self.0.path()).env("HOSTLER_STATE_DIR", self.0.path()), b"")
    }

    pub fn joined(scheduler: &Scheduler, name: &str) -> (ClientConfig, Id) {
        let host = Self::new();
        host.join(&scheduler.token(&[]), name, &[]).ok();
        let config = ClientConfig::load(&host.0.path().join("agent/identity.toml")).unwrap().unwrap();
        let Subject::Node(id) = Identity::from_pem(&config.certificate).unwrap().subject else {
            panic!("no node")
        };
        (config, id)
    }
}

/// A node whose reports the test writes. It has 64 CPUs, 64 GiB and a disk of 1 TiB.
pub struct ScriptedNode {
    pub id: Id,
    pub facts: Facts,
    pub client: Client,
    pub runtime: tokio::runtime::Runtime,
    sequence: u64,
}

impl ScriptedNode {
    /// `hvN` has the address `203.0.113.N`.
    pub fn joined(scheduler: &Scheduler, number: u8) -> Self {
        let (config, id) = NodeFolder::joined(scheduler, &format!("hv{number}"));
        let facts = Facts {
            capacity: Capacity { cpus: 64, memory: ByteSize::gib(64), disk: ByteSize::gib(1024) },
            address: Some([203, 0, 113, number].into()),
            migration_port: Some(7444),
            bridges: ["br0".to_owned()].into(),
            capabilities: hostler_model::capability::Capabilities::all(),
            ..Facts::default()
        };
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let mut node = Self { id, facts, client: Client::new(&config).unwrap(), runtime, sequence: 0 };
        node.obey();
        node
    }

    /// The assignment, if it has changed since the revision `after`.
    pub fn assignment_after(&self, after: u64) -> Option<Assignment> {
        match self.runtime.block_on(self.client.poll(self.id, after, 0, std::time::Duration::ZERO)).unwrap() {
            hostler_client::Polled::Assigned(assignment) => Some(*assignment),
            _ => None,
        }
    }

    pub fn assignment(&self) -> Assignment {
        self.assignment_after(0).unwrap()
    }

    /// Reports that all of its assignment has been carried out, but for what `edit` changes.
    pub fn report(&mut self, edit: impl FnOnce(&mut Report)) {
        let assignment = self.assignment();
        let mut report =
            Report { revision: assignment.revision, facts: self.facts.clone(), ..Report::default() };
        let mut say =
            |id, state, creation| report.statuses.insert(id, Status::new(state, String::new(), creation));
        for vm in &assignment.vms {
            let state = match vm.goal {
                Goal::Run => State::Running,
                Goal::Stop => State::Stopped,
                Goal::Delete => State::Gone,
            };
            say(vm.id, state, Some(vm.creation));
        }
        for volume in &assignment.volumes {
            say(volume.id, if volume.erase { State::Gone } else { State::Ready }, Some(volume.creation));
        }
        for share in &assignment.shares {
            say(
                share.id,
                if share.duty == ShareDuty::RemoveFolder { State::Gone } else { State::Ready },
                None,
            );
        }
        report.facts.shares = assignment.shares.iter().map(|share| share.id).collect();
        for (volume, task) in assignment.volumes.iter().filter_map(|volume| Some((volume.id, volume.task?))) {
            report.tasks.insert(
                volume,
                hostler_api::wire::TaskEnd { number: task.number, failure: None, is_quiesced: false },
            );
        }
        edit(&mut report);
        self.sequence += 1;
        let beat = Heartbeat::new(self.id, self.sequence, Some(report));
        self.runtime
            .block_on(self.client.heartbeat(self.id, &beat, std::time::Duration::from_secs(60)))
            .unwrap();
    }

    pub fn obey(&mut self) {
        self.report(|_| {});
    }
}
