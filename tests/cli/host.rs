//! Joining a test's scheduler, with no agent.

use std::process::Command;

use hostler_api::ClientConfig;
use hostler_api::tls::{Identity, Subject};
use hostler_model::value::Id;

use crate::scheduler::Scheduler;
use crate::support::{BINARY, Ran, run};

/// A host that has nothing but its own folders.
pub struct Host(pub tempfile::TempDir);

impl Host {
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
