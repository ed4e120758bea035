//! The kernel's switches for forwarding, which NAT needs, and whether Hostler is the one that turned each on.

use std::path::Path;
use std::{fs, io};

use hostler_model::value::Family;

const IPV6_SETTINGS: &str = "/proc/sys/net/ipv6/conf";

/// The prefixes of the links of other tools that need forwarding too, and filter it themselves.
pub(super) const OTHER_TOOLS_LINKS: [&str; 5] = ["virbr", "docker", "lxcbr", "podman", "cni"];

fn switch(family: Family) -> &'static str {
    match family {
        Family::V4 => "/proc/sys/net/ipv4/ip_forward",
        Family::V6 => "/proc/sys/net/ipv6/conf/all/forwarding",
    }
}

/// It exists while forwarding is on only for Hostler's sake, and goes with a reboot as the switch does.
fn note(family: Family) -> &'static Path {
    Path::new(match family {
        Family::V4 => "/run/hostler/turned-forwarding-on",
        Family::V6 => "/run/hostler/turned-ipv6-forwarding-on",
    })
}

fn is_on(family: Family) -> io::Result<bool> {
    Ok(fs::read_to_string(switch(family))?.trim() == "1")
}

pub(super) fn is_hostlers(family: Family) -> bool {
    note(family).exists()
}

/// Comes before the rules are written, and those before [`turn_on`], so that nothing else is ever forwarded.
pub(super) fn claim(family: Family) -> io::Result<()> {
    if is_on(family)? {
        return Ok(());
    }
    note(family).parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(note(family), ""))
}

/// Writing the switch resets every link's own, so it is left alone when it is on.
pub(super) fn turn_on(family: Family) -> io::Result<()> {
    if is_on(family)? {
        return Ok(());
    }
    if family == Family::V6 {
        keep_hearing_routers()?;
    }
    fs::write(switch(family), "1")
}

/// A host that forwards drops the default routes that it has been advertised, unless `accept_ra` is 2. On a host that
/// does not forward, 2 means what 1 does, so it is never put back.
fn keep_hearing_routers() -> io::Result<()> {
    for link in fs::read_dir(IPV6_SETTINGS)? {
        let setting = link?.path().join("accept_ra");
        if fs::read_to_string(&setting).is_ok_and(|value| value.trim() == "1") {
            fs::write(setting, "2")?;
        }
    }
    Ok(())
}

pub(super) fn release(family: Family) -> io::Result<()> {
    fs::write(switch(family), "0").and_then(|()| fs::remove_file(note(family)))
}

/// Lets queries from a bridge be passed on to a name server on loopback.
pub(super) fn route_to_loopback(bridge: &str, is_allowed: bool) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/ipv4/conf/{bridge}/route_localnet"), if is_allowed { "1" } else { "0" })
}

/// Whether frames that only cross a bridge pass the IP hooks.
pub fn are_bridges_filtered() -> bool {
    fs::read_to_string("/proc/sys/net/bridge/bridge-nf-call-iptables").is_ok_and(|on| on.trim() == "1")
}
