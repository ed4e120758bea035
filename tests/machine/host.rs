//! A booted host. Commands reach it through QEMU's guest agent, so they need nothing of its network.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::Ran;

/// Only ever reached by a failing test.
const PATIENCE: Duration = Duration::from_secs(900);

pub struct BootedHost {
    pub name: &'static str,
    pub socket: PathBuf,
    pub console: PathBuf,
    pub qemu: Child,
}

/// Polls until `look` gives a value. A look costs an emulated host much, so they are few.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(3)));
    }
}

impl BootedHost {
    /// `None` while the host does not answer. The id tells this answer from one to a call that was given up on.
    fn call(&self, command: &str, arguments: &Value, wait: Duration) -> Option<Value> {
        let id = uuid::Uuid::new_v4().to_string();
        let mut stream = UnixStream::connect(&self.socket).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let request = json!({"execute": command, "arguments": arguments, "id": id});
        stream.write_all(format!("{request}\n").as_bytes()).ok()?;
        let (began, mut stream, mut line) = (Instant::now(), BufReader::new(stream), Vec::new());
        while began.elapsed() < wait {
            match stream.read_until(b'\n', &mut line) {
                Ok(1..) => match serde_json::from_slice::<Value>(&std::mem::take(&mut line)) {
                    Ok(answer) if answer["id"] == id => return answer.get("return").cloned(),
                    _ => {}
                },
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let has_crashed = self.console_text().contains("Kernel panic");
                    assert!(
                        !has_crashed || std::thread::panicking(),
                        "the kernel of {} has crashed",
                        self.name
                    );
                }
                _ => break,
            }
        }
        None
    }

    fn console_text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.console).unwrap_or_default()).into_owned()
    }

    fn answers(&self) -> bool {
        self.call("guest-ping", &json!({}), Duration::from_secs(2)).is_some()
    }

    pub fn until_booted(&self) {
        eventually(&format!("{} has booted", self.name), || self.answers().then_some(()));
        self.run("systemctl is-system-running --wait");
    }

    /// Returns the process id.
    fn begin(&self, script: &str) -> Option<Value> {
        let exec =
            json!({"path": "/bin/bash", "arg": ["-eo", "pipefail", "-c", script], "capture-output": true});
        self.call("guest-exec", &exec, Duration::from_secs(120))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        let process = self.begin(script).unwrap_or_else(|| panic!("{} does not answer", self.name));
        let ended = eventually(&format!("{} has run {script}", self.name), || {
            self.call("guest-exec-status", &process, PATIENCE).filter(|status| status["exited"] == true)
        });
        let text = |stream: &str| {
            let bytes = BASE64_STANDARD.decode(ended[stream].as_str().unwrap_or_default()).unwrap();
            String::from_utf8_lossy(&bytes).trim().to_owned()
        };
        let code = ended["exitcode"].as_i64().map(|code| code as i32);
        Ran { code, stdout: text("out-data"), stderr: text("err-data") }
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (began, ran) = (Instant::now(), self.run(script));
        eprintln!(
            "{} [{} s] {}",
            self.name,
            began.elapsed().as_secs(),
            script.lines().last().unwrap_or_default()
        );
        ran.ok()
    }

    #[track_caller]
    pub fn until(&self, script: &str) {
        eventually(&format!("on {}: {script}", self.name), || {
            (self.run(script).code == Some(0)).then_some(())
        });
    }

    #[track_caller]
    pub fn write(&self, path: &str, text: &str) {
        self.run(&format!("cat >{path} <<'END'\n{text}\nEND")).ok();
    }

    pub fn apply(&self, request: &str, flags: &str) -> Ran {
        self.run(&format!("hostler apply -f - {flags} <<'END'\n{request}\nEND"))
    }

    #[track_caller]
    pub fn realize(&self, request: &str) {
        self.apply(request, "--wait --timeout 10m").ok();
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        serde_json::from_str(&self.run(&format!("hostler get {kind} {name} -o json")).ok()).unwrap()
    }

    #[track_caller]
    pub fn id(&self, kind: &str, name: &str) -> String {
        self.get(kind, name)["id"].as_str().unwrap().to_owned()
    }

    /// The process of a VM's QEMU.
    #[track_caller]
    pub fn qemu_of(&self, vm: &str) -> String {
        self.sh(&format!("cat /run/libvirt/qemu/hostler-{vm}.pid"))
    }

    /// Waits until the guest's serial log has said `text` that many times.
    #[track_caller]
    pub fn until_guest_says(&self, vm: &str, text: &str, times: usize) {
        self.until(&format!("test $(grep -c '{text}' /var/lib/hostler/vms/{vm}.*/serial.log) = {times}"));
    }

    pub fn reboot(&self) {
        let boots = || self.console_text().matches("reboot: Restarting").count();
        let before = boots();
        self.begin("systemctl reboot");
        eventually(&format!("{} has gone down", self.name), || (boots() > before).then_some(()));
        self.until_booted();
    }
}

impl Drop for BootedHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.console_text();
            eprintln!("{}: {:#?}", self.name, console.lines().rev().take(40).collect::<Vec<_>>());
            if self.answers() {
                let said = self.run("timeout 60 journalctl -o short-monotonic -n 30 -u 'hostler-*' -u libvirtd; timeout 60 hostler get vms");
                eprintln!("{}\n{}", said.stdout, said.stderr);
            }
        }
        drop(self.qemu.kill().and_then(|()| self.qemu.wait()));
    }
}
