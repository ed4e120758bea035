//! A scheduler process of a test's own.

use std::fs::{self, File};

use std::process::{Child, Command};

use hostler_api::ClientConfig;

use crate::support::{BINARY, Terminal, until};

pub struct Scheduler {
    pub folder: tempfile::TempDir,
    pub terminal: Terminal,
    process: Option<Child>,
}

impl Scheduler {
    pub fn start() -> Self {
        Self::with_settings("")
    }

    pub fn with_settings(settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("scheduler.toml"), format!("listen = \"127.0.0.1:0\"\n{settings}"))
            .unwrap();

        let terminal = Terminal { binary: BINARY.into(), config: folder.path().join("scheduler/admin.toml") };
        let mut scheduler = Self { folder, terminal, process: None };
        scheduler.restart();
        scheduler
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// It comes back on another port, which its `admin.toml` then names.
    pub fn restart(&mut self) {
        self.kill();
        let log = self.folder.path().join("log");
        let mut command = Command::new(BINARY);
        command
            .arg("scheduler")
            .env("HOSTLER_SETTINGS_DIR", self.folder.path())
            .env("HOSTLER_STATE_DIR", self.folder.path());
        let process = self
            .process
            .insert(command.env("HOSTLER_LOG", "trace").stderr(File::create(&log).unwrap()).spawn().unwrap());
        until("the scheduler listens", || {
            let log = fs::read_to_string(&log).unwrap();
            assert_eq!(process.try_wait().unwrap(), None, "{log}");
            log.contains("listening on")
        });
    }

    pub fn admin(&self) -> ClientConfig {
        ClientConfig::load(&self.terminal.config).unwrap().unwrap()
    }

    /// A new user, named for its role.
    pub fn user(&self, role: &str) -> Terminal {
        self.named_user(&format!("a-{role}"), &["--role", role])
    }

    /// A new user who is confined to a project, named `PROJECT-ROLE`.
    pub fn user_of(&self, project: &str, role: &str) -> Terminal {
        self.named_user(&format!("{project}-{role}"), &["--role", role, "--project", project])
    }

    fn named_user(&self, name: &str, flags: &[&str]) -> Terminal {
        let config = self.folder.path().join(format!("{name}.toml"));
        self.terminal
            .run(&[&["user", "create", name, "--file", config.to_str().unwrap()], flags].concat())
            .ok();
        Terminal { binary: BINARY.into(), config }
    }

    pub fn token(&self, flags: &[&str]) -> String {
        self.terminal.run(&[&["token", "create"], flags].concat()).ok().trim().to_owned()
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.kill();
    }
}
