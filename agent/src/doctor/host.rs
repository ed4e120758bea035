//! What the host itself must have.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::observe::kernel::tracker;
use hostler_drivers::Fault;
use hostler_drivers::network::{
    Feature, Netlink, Tracker, Trunk, are_bridges_filtered, chains_that_break_nat,
};
use hostler_drivers::volume::{self, Account, Pool, Survey};
use hostler_model::assigned::{Assignment, Carrier};
use hostler_model::node::Virtualization;
use hostler_model::value::VlanSet;

use super::Finding;
use crate::observe::facts::Machine;
use crate::threads::within;
use crate::{Config, Folders};

const POOL_DEADLINE: Duration = Duration::from_secs(10);

fn require(holds: bool, good: impl ToString, bad: impl std::fmt::Display) -> Result<String, Fault> {
    if holds { Ok(good.to_string()) } else { Err(Fault::lasting(bad)) }
}

pub fn hypervisor(config: &Config) -> Vec<Finding> {
    let machine = Machine::glance(config);
    let answers = machine.as_ref().map_err(Fault::clone).map(|Machine { host, .. }| {
        format!("{} answers: {} CPUs, {}", config.libvirt_uri, host.cpus, host.memory.human())
    });
    let mut findings =
        vec![Finding::new("libvirt", answers, "run `systemctl restart libvirtd`, which stops no VM")];
    if let Ok(machine) = machine {
        let found = machine.virtualization(config);
        let matters = found.is_err();
        let kvm = found.and_then(|how| {
            require(how == Virtualization::Kvm, "usable", "not usable, so guests run slowly, under emulation")
        });
        findings.push(
            Finding::new("kvm", kvm, "turn on VT-x or AMD-V, and load the kvm module").failing_if(matters),
        );
        findings.extend(super::guests::firmware(&machine.host));
    }
    let search = std::env::var_os("PATH").unwrap_or_default();
    let has_tool = std::env::split_paths(&search).any(|folder| folder.join("qemu-img").exists());
    findings.push(Finding::new(
        "qemu-img",
        require(has_tool, "installed", "not installed"),
        "install qemu-utils",
    ));
    findings
}

pub fn kernel(config: &Config, vlan_over_vxlan: bool) -> Vec<Finding> {
    let features = [
        ("bridges", Feature::Bridge, "load the module bridge", true),
        ("taps", Feature::Tap, "load the module tun", true),
        ("nftables", Feature::Filter, "load the module nf_tables, built with the bridge family", true),
        ("802.1Q", Feature::Vlan, "load the module 8021q, or set `vlan_over_vxlan` in scheduler.toml", false),
        ("vxlan", Feature::Vxlan, "load the module vxlan, for VXLAN networks", vlan_over_vxlan),
        (
            "nat",
            Feature::Nat,
            "load the modules nft_chain_nat, nft_masq and nft_connlimit, for NAT networks",
            false,
        ),
    ];
    Vec::from(features.map(|(check, feature, remedy, is_needed)| {
        if feature == Feature::Vlan && vlan_over_vxlan {
            return Finding::new(
                check,
                Ok("not needed, since VLANs are carried over VXLAN".to_owned()),
                remedy,
            );
        }
        let is_needed = is_needed || (feature == Feature::Vlan && config.uplink.is_some());
        Finding::new(check, feature.try_out().map(|()| "the kernel has it".to_owned()), remedy)
            .failing_if(is_needed)
    }))
}

/// What only some clusters need of the kernel. A lack is a failure where the node has been given such work.
pub fn optional_networking(assignment: Option<&Assignment>) -> [Finding; 3] {
    let present = |()| "the kernel has it".to_owned();
    let tracking = tracker().map(|tracker| match tracker {
        Tracker::Bridge => present(()),
        Tracker::StandIn => "br_netfilter stands in for it, which only the lab allows".to_owned(),
    });
    let modules = "for firewalls, load the modules nf_conntrack_bridge, nft_meta_bridge and nft_connlimit, and restart the agent";
    [
        Finding::new("bridge conntrack", tracking, modules)
            .failing_if(assignment.is_some_and(|own| !own.filtering.is_empty())),
        Finding::new(
            "ipv6",
            Feature::Ipv6.try_out().map(present),
            "for IPv6 subnets and encrypted overlays, boot without ipv6.disable=1",
        )
        .failing_if(false),
        Finding::new(
            "wireguard",
            Feature::WireGuard.try_out().map(present),
            "for encrypted overlays, load the module wireguard, and restart the agent",
        )
        .failing_if(false),
    ]
}

/// It is a failure where the node has guests whose packets would be dropped.
pub async fn firewall(assignment: Option<&Assignment>) -> Finding {
    let mut networks = assignment.iter().flat_map(|assignment| &assignment.networks);
    let matters = networks.any(|network| network.carrier == Carrier::Nat || are_bridges_filtered());
    let found = chains_that_break_nat().await.and_then(|chains| {
        let whose = if are_bridges_filtered() { "guests" } else { "NAT guests" };
        require(
            chains.is_empty(),
            "the host's firewall lets guests' packets through",
            format_args!(
                "what {whose} send is dropped by the chain {}, as ufw and Docker set it up",
                chains.join(", and by ")
            ),
        )
    });
    let remedy = "accept what is forwarded from and to the links `hsb*`, as with `iptables -I FORWARD -i hsb+ -j ACCEPT` \
                  and the same with `-o`, or with `ufw route allow in on hsb+` and the same with `out`";
    Finding::new("firewall", found, remedy).failing_if(matters)
}

pub async fn links(config: &Config) -> Vec<Finding> {
    let links = match async { Netlink::open()?.links().await }.await {
        Ok(links) => links,
        Err(fault) => return vec![Finding::new("uplink", Err(fault), "run this as root")],
    };
    let uplink = Trunk::of(config.uplink.as_deref(), &links).and_then(|trunk| {
        trunk.check_up()?;
        let own: VlanSet = trunk.host_vlans().into_keys().collect();
        let own = if own == VlanSet::default() {
            String::new()
        } else {
            format!(", but for the host's own: {own}")
        };
        require(
            trunk.link.carrier,
            format!(
                "VLANs {} are tagged on {}, with an MTU of {}{own}",
                config.allowed_vlans, trunk.name, trunk.link.mtu
            ),
            format!("{} has no carrier", trunk.name),
        )
    });
    let mut findings = vec![
        Finding::new("uplink", uplink, "check its cable, and its port on the switch")
            .failing_if(config.uplink.is_some()),
    ];
    if let Some(address) = config.address {
        let is_held = links.values().flat_map(|link| &link.addresses).any(|held| held.addr() == address);
        let found = require(is_held, address, format!("no link has the address {address}"));
        findings.push(Finding::new("address", found, "correct `address` in agent.toml"));
    }
    findings
}

fn survey(pool: Pool) -> Result<Survey, Fault> {
    within(POOL_DEADLINE, &pool.key().to_string(), move || pool.survey(&[]))
}

pub fn storage(config: &Config, folders: &Folders, assignment: Option<&Assignment>) -> Vec<Finding> {
    let can_mount = require(
        Path::new(volume::MOUNT_PROGRAM).exists(),
        "shares can be mounted",
        "shares cannot be mounted by `url`",
    );
    let mut findings = vec![Finding::new("nfs", can_mount, "install nfs-common").failing_if(false)];
    for folder in &config.image_folders {
        let (listed, shown) = (folder.clone(), folder.display().to_string());
        let count = within(POOL_DEADLINE, &shown, move || {
            let unreadable = |error| Fault::lasting(format!("cannot read {}: {error}", listed.display()));
            fs::read_dir(&listed).map(Iterator::count).map_err(unreadable)
        });
        let found = count.map(|count| format!("{count} in {shown}"));
        findings.push(Finding::new("images", found, "make it, or correct `image_folders` in agent.toml"));
    }
    let account = match Account::named(&config.qemu_user) {
        Ok(account) => account,
        Err(fault) => {
            return [findings, vec![Finding::new("volumes", Err(fault), "install libvirt-daemon-system")]]
                .concat();
        }
    };
    if folders.root().exists() {
        let found = survey(Pool::local(folders.volumes(), account))
            .map(|_| format!("QEMU's user can use {}", folders.volumes().display()));
        findings.push(Finding::new("volumes", found, "check that disk"));
    }
    for share in assignment.iter().flat_map(|assignment| &assignment.shares) {
        let source = &share.source;
        let found = survey(Pool::on_share(share, account)).and_then(|survey| match survey {
            Survey::Found { .. } => Ok(format!("{source} answers, and QEMU's user can write there")),
            Survey::Unmounted => Err(Fault::passing(format!(
                "{source} is not mounted; `hostler describe share {}` says why",
                share.name
            ))),
            Survey::NoFolder { .. } => {
                Err(Fault::passing(format!("{source} lacks Hostler's folder; check what is mounted there")))
            }
        });
        findings.push(Finding::new(
            &format!("share {}", share.name),
            found,
            "check its server, and the way to it",
        ));
    }
    findings
}
