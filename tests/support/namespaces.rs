//! Network namespaces that stand in for guests, so that a test can send any packet without booting one.
//!
//! The VM waits for a CD-ROM that never comes, and so has no QEMU. A veth pair with its tap's name and mark takes the
//! tap's place, and the real agent wires that as it would the tap.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use hostler_drivers::network::tap_name;
use nix::sched::{CloneFlags, setns, unshare};

use crate::support::{Ran, Terminal, run, until};

/// It lasts as long as this handle does.
pub struct Namespace(File);

/// A VM whose guest is to be a namespace. Its one NIC has the given fields, and an id that follows from `number`.
pub fn stand_in_vm(name: &str, number: u8, nic: &str, extra: &str) -> String {
    let never = format!("{{url: 'http://127.0.0.1:9/never.iso', sha256: {}}}", "a".repeat(64));
    let nic = format!("{{id: {}, hw_addr: '{}', {nic}}}", nic_id(number), mac(number));
    format!("{{type: vm, name: {name}, vcpus: 1, memory: 32m, cdroms: [{never}], nics: [{nic}], {extra}}}")
}

fn nic_id(number: u8) -> String {
    format!("5d1e0000-0000-4000-8000-0000000000{number:02x}")
}

pub fn mac(number: u8) -> String {
    format!("52:00:00:00:00:{number:02x}")
}

impl Namespace {
    pub fn of_process(process: &str) -> Self {
        Self(File::open(format!("/proc/{process}/ns/net")).unwrap())
    }

    pub fn new() -> Self {
        let make = || unshare(CloneFlags::CLONE_NEWNET).map(|()| Self::of_process("thread-self"));
        let namespace = std::thread::spawn(make).join().unwrap().unwrap();
        namespace.sh("ip link set lo up; cd /proc/sys/net; echo 0 0 >ipv4/ping_group_range; echo 0 >ipv6/conf/default/accept_dad");
        namespace
    }

    /// A socket that `work` opens stays in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || setns(&self.0, CloneFlags::CLONE_NEWNET).map(|()| work());
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap().unwrap())
    }

    pub fn run(&self, script: &str) -> Ran {
        self.enter(|| run(Command::new("sh").args(["-ec", script]), b""))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).ok().trim().to_owned()
    }

    /// Makes a namespace, and joins its link `far` to the link `near` of this one.
    pub fn neighbour(&self, near: &str, far: &str) -> Self {
        let other = Self::new();
        self.join(near, &other, far);
        other
    }

    pub fn join(&self, near: &str, other: &Self, far: &str) {
        let handle = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.sh(&format!("ip link add {near} type veth peer {far} netns {handle}"));
    }

    /// Makes the guest of a [`stand_in_vm`] on this node. It has to come before the VM is applied.
    pub fn guest(&self, number: u8) -> Self {
        let guest = self.neighbour(&tap_name(nic_id(number).parse().unwrap()), "eth0");
        guest.sh(&format!("ip link set eth0 address {} mtu 1300", mac(number)));
        guest
    }

    /// Hands the guest's link to the agent, and gives the guest its NIC's addresses, in subnets of /24 and /64.
    pub fn wire(&self, hostler: &Terminal, vm: &str, number: u8, guest: &Self) {
        let tap = tap_name(nic_id(number).parse().unwrap());
        let nic = || hostler.get("nic", &format!("{vm}-nic0"));
        until("the agent has the NIC", || nic()["message"].as_str().unwrap().contains("not Hostler's"));
        self.sh(&format!("ip link set {tap} alias 'hostler:tap with queues'"));
        until("the agent has wired it", || {
            nic()["message"] == "" && self.sh(&format!("ip link show {tap}")).contains("master")
        });
        guest.sh("ip link set eth0 up");
        for address in nic()["addresses"].as_array().unwrap().iter().map(|own| own.as_str().unwrap()) {
            guest.sh(&format!(
                "ip address add {address}/{} dev eth0",
                if address.contains(':') { 64 } else { 24 }
            ));
        }
    }
}
