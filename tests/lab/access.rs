//! Consoles, logs, VNC, power and metrics, from a workstation.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, request, vlan};
use crate::support::{Terminal, holds_text, run, until};
use crate::up;

/// A command that goes on, with its output in a file.
struct Running(Child, std::path::PathBuf);

impl Running {
    fn start(lab: &Lab, command: &mut Command) -> Self {
        let file = lab.path(&uuid::Uuid::new_v4().to_string());
        Self(
            command.stdin(Stdio::piped()).stdout(std::fs::File::create(&file).unwrap()).spawn().unwrap(),
            file,
        )
    }

    /// Types it until that is the answer.
    fn ask(&mut self, line: &str, answer: &str) {
        until(&format!("it says {answer}"), || {
            self.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).is_ok() && holds_text(&self.1, answer)
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[test]
fn a_workstation_types_at_the_console_follows_the_log_and_switches_the_power() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request("a", &[&vlan("front", 100, ""), &guest_vm("web", "node1", "", "{network: front}")]));
    let id = lab.field("vm", "web", "id");
    let log = Running::start(&lab, &mut lab.command(&["logs", "web", "-f"]));
    let alice = Terminal { binary: lab.binary.clone(), config: lab.path("alice.toml") };
    lab.run(&["user", "create", "alice", "--role", "operator", "--file", alice.config.to_str().unwrap()])
        .ok();
    let mut first = Running::start(&lab, &mut alice.command(&["console", "web"]));
    first.ask("echo $((6 * 7))x\n", "42x");
    until("the log has it", || holds_text(&log.1, "guest: booted") && holds_text(&log.1, "42x"));

    // On a terminal, the latest caller gets the console, and Ctrl-] leaves it.
    let mut on_terminal = Command::new("script");
    on_terminal
        .args(["-qec", &format!("'{}' console web", lab.binary.display()), "/dev/null"])
        .env("HOSTLER_CONFIG", &lab.config);
    let mut second = Running::start(&lab, &mut on_terminal);
    second.ask("echo $((6 * 9))x\r", "54x");
    assert!(first.0.wait().unwrap().success());
    assert!(holds_text(&first.1, "someone else has opened"));
    second.0.stdin.as_mut().unwrap().write_all(b"\x1d").unwrap();
    assert!(second.0.wait().unwrap().success());

    // A client that never reads does not hold up the guest, and its stream ends with its user.
    let mut deaf =
        alice.command(&["console", "web"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    deaf.stdin.as_mut().unwrap().write_all(b"\nseq 30000; echo all$((1 + 1))\n").unwrap();
    until("the guest has written it all", || lab.run(&["logs", "web", "--tail", "1"]).ok().trim() == "all2");
    lab.run(&["user", "revoke", "alice"]).ok();
    std::io::copy(deaf.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
    assert!(!deaf.wait().unwrap().success());
    assert_eq!(lab.sh("node1", "ss -Htl"), "", "the node listens");

    let used = |name: &str| {
        let metrics = lab.run(&["metrics"]).ok();
        metrics
            .lines()
            .find(|line| line.starts_with(&format!("hostler_vm_{name}{{vm=\"web\"")))
            .is_some_and(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() > 0.0)
    };
    until("its use is reported", || {
        [
            "cpu_seconds_total",
            "resident_bytes",
            "disk_read_bytes_total",
            "network_sent_bytes_total",
            "network_received_bytes_total",
        ]
        .into_iter()
        .all(used)
    });

    lab.run(&["restart", "web", "--wait"]).ok();
    for target in ["node1", "scheduler"] {
        lab.fault(target, "kill");
        lab.fault(target, "heal");
    }
    lab.run(&["start", "web", "--wait"]).ok();
    let said = |text| lab.run(&["logs", "web"]).ok().matches(text).count();
    assert_eq!((lab.launches("node1", &id), said("guest: powering off")), (2, 1));
    Guest::of(&lab, "web");
    lab.run(&["stop", "web", "--force", "--wait"]).ok();
    assert_eq!(
        (lab.field("vm", "web", "phase").as_str(), said("guest: powering off"), said("guest: booted")),
        ("Stopped", 1, 2)
    );
    lab.run(&["console", "web"]).fails(1, "it is not running");
    let events = lab.run(&["events", "vm/web"]).ok();
    assert!(
        ["alice", "console", "restart", "running", "stopped"].iter().all(|word| events.contains(word)),
        "{events}"
    );
}

/// Whether the server takes the password.
fn vnc_accepts(address: &str, password: &str) -> bool {
    let mut server = TcpStream::connect(address).unwrap();
    let mut exchange = |said: &[u8], length| {
        let mut heard = vec![0; length];
        server.write_all(said).and_then(|()| server.read_exact(&mut heard)).map(|()| heard).unwrap()
    };
    let version = exchange(b"", 12);
    assert_eq!((version.as_slice(), exchange(&version, 2)), (&b"RFB 003.008\n"[..], vec![1, 2]));
    let challenge = exchange(&[2], 16);
    // VNC's key is the password with each byte's bits reversed, and triple DES with one key is DES.
    let key: String =
        password.bytes().chain([0; 8]).take(8).map(|byte| format!("{:02x}", byte.reverse_bits())).collect();
    let mut cipher = Command::new("openssl")
        .args(["enc", "-des-ede3", "-nopad", "-K", &key.repeat(3)])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    cipher.stdin.take().unwrap().write_all(&challenge).unwrap();
    exchange(&cipher.wait_with_output().unwrap().stdout, 4) == [0; 4] && exchange(&[1], 4) != [0; 4]
}

#[test]
fn a_viewer_on_loopback_is_let_in_with_the_right_password_only() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request(
        "a",
        &[&guest_vm("web", "node1", "", "").replace("vcpus:", "vnc_password: s3cret, vcpus:")],
    ));
    Guest::of(&lab, "web");
    let mut vnc = Running(
        lab.command(&["vnc", "web", "--port", "0"]).stdout(Stdio::piped()).spawn().unwrap(),
        Default::default(),
    );
    let address = BufReader::new(vnc.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let _abandoned = TcpStream::connect(&address).unwrap();
    assert_eq!(["wrong", "s3cret"].map(|password| vnc_accepts(&address, password)), [false, true]);
    lab.fault("node1", "kill");
    lab.until_phase("node", "node1", "Unreachable");
    run(&mut lab.command(&["vnc", "web"]), b"").fails(1, "unreachable");
}
