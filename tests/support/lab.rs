//! A lab of a test's own, which ends with the test.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::support::{Ran, Terminal, files, run, until};

pub struct Lab {
    terminal: Terminal,
    folder: tempfile::TempDir,
}

impl Deref for Lab {
    type Target = Terminal;

    fn deref(&self) -> &Terminal {
        &self.terminal
    }
}

/// A VM with nothing to boot. It costs almost no CPU, and ignores the power button.
pub fn idle_vm(name: &str, node: &str, extra: &str) -> String {
    format!("{{type: vm, name: {name}, vcpus: 1, memory: 32m, annotations: {{nodeName: {node}}}, {extra}}}")
}

/// A VM that boots the test guest.
pub fn guest_vm(name: &str, node: &str, more_volumes: &str, nics: &str) -> String {
    let volumes = format!("[{{size: 64m, image: guest.qcow2}}, {more_volumes}]");
    format!(
        "{{type: vm, name: {name}, vcpus: 1, memory: 256m, annotations: {{nodeName: {node}}}, volumes: {volumes}, nics: [{nics}]}}"
    )
}

/// A VM at `10.0.0.NUMBER` on `front` that boots the test guest, and may go to any node. Its boot disk is as its first
/// other one, and `kinds` are `file` or `nfs`.
pub fn roaming_vm(name: &str, number: u8, kinds: &[&str], extra: &str) -> String {
    let more: Vec<_> = kinds.iter().map(|kind| format!("{{size: 64m, type: volume/{kind}}}")).collect();
    format!(
        "{{type: vm, name: {name}, vcpus: 1, memory: 192m, volumes: [{{size: 64m, type: volume/{}, image: guest.qcow2}}, {}], \
         nics: [{{network: front, ip_addresses: [10.0.0.{number}]}}], {extra}}}",
        kinds[0],
        more.join(", ")
    )
}

pub fn vlan(name: &str, id: u16, extra: &str) -> String {
    format!(
        "{{type: network/vlan, name: {name}, parameters: {{vlan_id: {id}}}, subnets: [{{cidr: 10.0.0.0/24, dhcp: true}}], {extra}}}"
    )
}

pub fn request(id: &str, resources: &[&str]) -> String {
    format!("{{id: {id}, spec: [{}]}}", resources.join(", "))
}

impl Lab {
    pub fn up_with(binary: &Path, flags: &[&str]) -> Self {
        Self::up_with_images(binary, flags, &["guest.qcow2"])
    }

    /// Its nodes have these of the images that the scripts have built.
    pub fn up_with_images(binary: &Path, flags: &[&str], names: &[&str]) -> Self {
        let built = PathBuf::from(std::env::var_os("HOSTLER_TEST_IMAGES").unwrap_or_default());
        // QEMU's user cannot enter this folder, and its path is too long for a socket's address.
        let folder =
            tempfile::Builder::new().prefix(&format!("hostler test {}", "x".repeat(100))).tempdir().unwrap();
        let images = folder.path().join("images");
        std::fs::create_dir(&images).unwrap();
        for name in names {
            std::fs::copy(built.join(name), images.join(name)).unwrap_or_else(|error| {
                panic!("{name} is not built ({error}); run these tests with scripts/test")
            });
        }
        let lab = Self {
            terminal: Terminal { binary: binary.to_owned(), config: folder.path().join("client.toml") },
            folder,
        };
        lab.lab("up", &[&["--images", images.to_str().unwrap()], flags].concat()).ok();
        lab
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn lab(&self, command: &str, arguments: &[&str]) -> Ran {
        run(self.command(&["lab", command, "--dir"]).arg(self.folder.path()).args(arguments), b"")
    }

    /// Runs a shell command on a host, and returns its output.
    #[track_caller]
    pub fn sh(&self, host: &str, script: &str) -> String {
        self.lab("exec", &[host, "--", "sh", "-ec", script]).ok().trim().to_owned()
    }

    pub fn holds(&self, host: &str, script: &str) -> bool {
        self.lab("exec", &[host, "--", "sh", "-ec", script]).code == Some(0)
    }

    /// Runs `work` in a host's network namespace. A socket that it opens stays there.
    pub fn in_network_of<T: Send>(&self, host: &str, work: impl FnOnce() -> T + Send) -> T {
        let init = std::fs::read_to_string(self.path(&format!("{host}/init.pid"))).unwrap();
        let namespace =
            std::fs::File::open(format!("/proc/{}/ns/net", init.split(' ').next().unwrap())).unwrap();
        let inside = || nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET).map(|()| work());
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap().unwrap())
    }

    /// Changes a setting that the lab has written, and restarts the host's daemon.
    pub fn set(&self, host: &str, key: &str, value: &str) {
        let file = if host == "scheduler" { host } else { "agent" };
        self.sh(
            host,
            &format!("sed -i \"s|^{key} = .*|{key} = {value}|\" $HOSTLER_SETTINGS_DIR/{file}.toml"),
        );
        self.fault(host, "kill");
        self.fault(host, "heal");
    }

    #[track_caller]
    pub fn fault(&self, target: &str, fault: &str) {
        self.lab("fault", &[target, fault]).ok();
    }

    #[track_caller]
    pub fn realize(&self, request: &str) -> String {
        self.apply(request, &["--wait", "--timeout", "3m"]).ok()
    }

    /// Realizes it on node1, whatever other nodes there are.
    #[track_caller]
    pub fn realize_on_node1(&self, request: &str) {
        self.run(&["node", "cordon", "-l", "kubernetes.io/hostname!=node1"]).ok();
        self.realize(request);
        self.run(&["node", "uncordon", "--all"]).ok();
    }

    #[track_caller]
    pub fn field(&self, kind: &str, name: &str, field: &str) -> String {
        self.get(kind, name)[field].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn until_phase(&self, kind: &str, name: &str, phase: &str) {
        until(&format!("{kind} {name} is {phase}"), || self.field(kind, name, "phase") == phase);
    }

    #[track_caller]
    pub fn until_answers(&self, host: &str, address: &str) {
        until(&format!("{address} answers {host}"), || {
            self.holds(host, &format!("ping -c 1 -W 1 {address}"))
        });
    }

    /// How often libvirt has launched a QEMU for the VM.
    pub fn launches(&self, node: &str, id: &str) -> usize {
        let log = std::fs::read_to_string(self.path(&format!("{node}/libvirt/log/qemu/hostler-{id}.log")));
        log.unwrap_or_default().matches("starting up libvirt").count()
    }

    /// The state of each domain on a node.
    pub fn domains(&self, node: &str) -> Vec<String> {
        let table = self.sh(node, "virsh --quiet list");
        table.lines().filter_map(|line| Some(line.split_whitespace().nth(2)?.to_owned())).collect()
    }

    /// Waits until a node has nothing of any VM, local volume or move.
    #[track_caller]
    pub fn until_empty(&self, node: &str) {
        let folders = "/run/lab/host/state/volumes /run/lab/host/state/vms /run/lab/host/state/agent/moves /run/libvirt/hostler /run/hostler/moves";
        let look = format!(
            "virsh --quiet list; find {folders} -mindepth 1 2>/dev/null || :; ip -br link | grep '^hs' || :; ss -Htl sport = 7444"
        );
        let mut last = String::new();
        until(&format!("{node} is empty"), || {
            let left = self.sh(node, &look);
            if left != last {
                eprintln!("on {node}: {left}");
            }
            last = left;
            last.is_empty()
        });
    }

    /// Every volume, draft and VM log, on the nodes and on the share.
    pub fn vm_files(&self) -> Vec<PathBuf> {
        let is_a_vms = |file: &PathBuf| {
            ["/volumes/", "/vms/", "/share/", "/log/qemu/hostler-"]
                .iter()
                .any(|part| file.to_string_lossy().contains(part))
        };
        files(self.folder.path()).into_iter().filter(is_a_vms).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for kind in ["vms", "volumes", "nics", "nodes"] {
                eprintln!("{}", self.run(&["get", kind]).stdout);
            }
            for log in files(self.folder.path()).iter().filter(|file| {
                ["agent.log", "scheduler.log", "serial.log"].iter().any(|name| file.ends_with(name))
                    || file.parent().is_some_and(|folder| folder.ends_with("log/qemu"))
            }) {
                let text = String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned();
                // Not QEMU's command line, nor the probes for a shell.
                let lines: Vec<_> =
                    text.lines().filter(|line| !line.ends_with('\\') && line.trim() != "Linux").collect();
                eprintln!(
                    "{:?}\n{}",
                    log.strip_prefix(self.folder.path()),
                    lines[lines.len().saturating_sub(25)..].join("\n")
                );
            }
        }
        let down = self.lab("down", &[]);
        assert!(down.code == Some(0) || std::thread::panicking(), "{down:?}");
    }
}
