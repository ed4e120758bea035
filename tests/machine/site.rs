//! Two hosts on one switch, in a network namespace that has no way out and ends with the test.
//!
//! Each has `eth0`, with its address, and `eth1` and `eth2`, which are down. `hv2` is also the NFS server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, unshare};

use crate::host::BootedHost;
use crate::support::run;

pub const NFS_SERVER: &str = "198.18.1.2";
pub const SHARE: &str = "{id: nas, spec: [{type: share, name: nas, url: 'nfs://198.18.1.2/srv/vms'}]}";
/// Where each host finds the packages, the bare binary, the test guest and this program.
pub const FILES: &str = "/media/files";

/// The CPU of `hv1`, and what comes with it.
#[derive(Clone, Copy)]
pub enum Cpu {
    Plain,
    /// QEMU emulates AMD-V too, under which guests boot more slowly still.
    WithKvm,
    /// The host also has the card `eth3`, which is on no network, in an IOMMU group of its own.
    WithIommu,
}

/// The address of `eth3`, and its MAC.
pub const SPARE_CARD: (&str, &str) = ("0000:01:00.0", "02:00:00:00:01:03");

pub struct Site {
    pub hv1: BootedHost,
    pub hv2: BootedHost,
    folder: tempfile::TempDir,
}

pub fn built(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.exists());
    path.unwrap_or_else(|| {
        panic!("{variable} names nothing that is built; run these tests with scripts/test")
    })
}

#[track_caller]
fn outside(folder: &Path, script: &str) {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder);
    let variables = ["HOSTLER_TEST_HOST", "HOSTLER_TEST_PACKAGE", "HOSTLER_TEST_IMAGES"];
    command.env("TESTS", std::env::current_exe().unwrap());
    run(command.envs(variables.map(|name| (name, built(name)))), b"").ok();
}

impl Site {
    /// The calling thread moves into the site's namespace.
    pub fn boot(cpu: Cpu) -> Self {
        let folder = tempfile::Builder::new().prefix("hostler-site").tempdir().unwrap();
        // The later release is this one under another number.
        outside(
            folder.path(),
            r#"mkdir files
            cp "$HOSTLER_TEST_PACKAGE" files/hostler.deb
cp "$HOSTLER_TEST_IMAGES/guest.qcow2" "$HOSTLER_TEST_IMAGES/install.iso" files
               strip -o files/tests "$TESTS"
            dpkg-deb -R files/hostler.deb later
            cp later/usr/bin/hostler files
            sed -i 's/^Version: .*/&.1/' later/DEBIAN/control
            dpkg-deb -Znone -b later files/later.deb
            mke2fs -q -t ext2 -d files files.raw 448M"#,
        );
        unshare(CloneFlags::CLONE_NEWNET).expect("the machine tier needs root");
        outside(folder.path(), "ip link add switch up type bridge mcast_snooping 0");
        let (hv1, hv2) = (start(folder.path(), "hv1", 1, cpu), start(folder.path(), "hv2", 2, Cpu::Plain));
        hv1.until_booted();
        hv2.until_booted();
        hv1.until(&format!("ping -c 1 {NFS_SERVER}"));
        Self { hv1, hv2, folder }
    }

    /// Boots `hv3` on the same switch.
    pub fn third_host(&self) -> BootedHost {
        let hv3 = start(self.folder.path(), "hv3", 3, Cpu::Plain);
        hv3.until_booted();
        hv3
    }

    /// A cluster of `hv1` alone, installed from the package.
    pub fn with_cluster(cpu: Cpu, flags: &str) -> Self {
        let site = Self::boot(cpu);
        site.hv1.sh(&format!(
            "apt-get install -y {FILES}/hostler.deb; cp {FILES}/guest.qcow2 /var/lib/hostler/images"
        ));
        site.hv1.sh(&match cpu {
            Cpu::Plain | Cpu::WithIommu => format!("hostler init --allow-emulation {flags}"),
            Cpu::WithKvm => format!("modprobe kvm_amd; hostler init {flags}"),
        });
        site
    }

    /// Exports a folder of QEMU's user's with the default options, of which `root_squash` is one.
    pub fn serve_nfs(&self) {
        self.hv2.write(
            "/etc/exports",
            "/srv/vms 198.18.1.0/24(rw,no_subtree_check)\n/srv/roots 198.18.1.0/24(rw,no_subtree_check)",
        );
        self.hv2.write("/etc/nfs.conf.d/short.conf", "[nfsd]\ngrace-time=15\nlease-time=15");
        self.hv2.sh("install -d -o libvirt-qemu /srv/vms; mkdir /srv/roots; systemctl start nfs-server");
    }

    /// Takes a host's first card off the switch, or puts it back. The host keeps its carrier.
    pub fn set_plugged(&self, host: &BootedHost, is_plugged: bool) {
        let master = if is_plugged { "master switch" } else { "nomaster" };
        outside(self.folder.path(), &format!("ip link set {}-eth0 {master}", host.name));
    }

    /// Every frame that has passed a host's card, as the switch's side of the cable saw it.
    pub fn frames(&self, host: &BootedHost, card: &str) -> Vec<Vec<u8>> {
        let capture = fs::read(self.folder.path().join(format!("{}-{card}.pcap", host.name))).unwrap();
        let mut rest = &capture[24..];
        let next = || {
            let length = u32::from_ne_bytes(rest.get(8..12)?.try_into().unwrap()) as usize;
            let frame = rest.get(16..16 + length)?.to_vec();
            rest = &rest[16 + length..];
            Some(frame)
        };
        std::iter::from_fn(next).collect()
    }
}

fn start(folder: &Path, name: &'static str, number: u8, cpu: Cpu) -> BootedHost {
    outside(
        folder,
        &format!(r#"qemu-img create -q -f qcow2 -F raw -b "$HOSTLER_TEST_HOST/disk.raw" {name}.qcow2"#),
    );
    let image = built("HOSTLER_TEST_HOST");
    // It ends with the test's thread, however that ends.
    let mut qemu = Command::new("setpriv");
    qemu.args([
        "--pdeathsig",
        "KILL",
        "qemu-system-x86_64",
        "-nodefaults",
        "-display",
        "none",
        "-accel",
        "tcg",
    ]);
    // With two CPUs, a kernel on emulated AMD-V now and then panics in a vCPU's thread.
    let cpus = if matches!(cpu, Cpu::WithKvm) { "1" } else { "2" };
    qemu.args(["-smp", cpus, "-m", "6G", "-kernel"])
        .arg(image.join("kernel"))
        .arg("-initrd")
        .arg(image.join("initrd"));
    // Emulated, the self-tests of the crypto modules can hold up udev for minutes.
    let kernel = format!(
        "root=/dev/vda rw console=ttyS0 quiet no_timer_check net.ifnames=0 systemd.hostname={name} \
modprobe.blacklist=aesni_intel cryptomgr.notests intel_iommu=on \
         systemd.wants=systemd-network-generator.service ip=198.18.1.{number}:::255.255.255.0:{name}:eth0:off"
    );
    qemu.arg("-cpu").arg(match cpu {
        Cpu::Plain | Cpu::WithIommu => "qemu64,-svm",
        Cpu::WithKvm => "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+svm,+npt",
    });
    qemu.args(["-append", &kernel]);
    if matches!(cpu, Cpu::WithIommu) {
        // The IOMMU has to come before the devices that it guards.
        qemu.args(["-M", "q35", "-device", "intel-iommu,intremap=on,caching-mode=on"]);
        qemu.args(["-device", "pcie-root-port,id=spare,chassis=1,addr=0x10", "-device"]);
        qemu.arg(format!(
            "virtio-net-pci,bus=spare,iommu_platform=on,disable-legacy=on,romfile=,mac={}",
            SPARE_CARD.1
        ));
    }
    let mut options = format!(
        "-serial file:{name}.console -device virtio-rng-pci \
         -drive file={name}.qcow2,format=qcow2,if=virtio,cache=unsafe -drive file=files.raw,format=raw,if=virtio,readonly=on \
         -chardev socket,id=agent,path={name}.sock,server=on,wait=off \
         -device virtio-serial -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0"
    );
    for card in 0..3 {
        let tap = format!("{name}-eth{card}");
        outside(folder, &format!("ip tuntap add {tap} mode tap; ip link set {tap} master switch up"));
        options += &format!(
            " -netdev tap,id={tap},ifname={tap},script=no,downscript=no,vnet_hdr=off \
             -device virtio-net-pci,netdev={tap},romfile=,mac=02:00:00:00:0{number}:0{card} \
             -object filter-dump,id=dump{card},netdev={tap},file={tap}.pcap,maxlen=256"
        );
    }
    let qemu =
        qemu.args(options.split_whitespace()).current_dir(folder).stdin(Stdio::null()).spawn().unwrap();
    BootedHost {
        name,
        socket: folder.join(format!("{name}.sock")),
        console: folder.join(format!("{name}.console")),
        qemu,
    }
}

/// A VM with nothing to boot.
pub fn idle_vm(name: &str, extra: &str) -> String {
    format!("{{id: {name}, spec: [{{type: vm, name: {name}, vcpus: 1, memory: 32m, {extra}}}]}}")
}

/// A request for a VM with nothing to boot, on a VLAN of its own.
pub fn on_vlan(name: &str, vlan: u16, node: &str) -> String {
    format!(
        "{{id: {name}, annotations: {{nodeName: {node}, tolerations: [{{operator: Exists}}]}}, spec: [\
         {{type: network/vlan, name: {name}, parameters: {{vlan_id: {vlan}}}}}, \
         {{type: vm, name: {name}, vcpus: 1, memory: 32m, nics: [{{network: {name}}}]}}]}}"
    )
}
