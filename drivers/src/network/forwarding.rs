//! The kernel's switch for IPv4 forwarding, which NAT needs, and whether Hostler is the one that turned it on.

use std::path::Path;
use std::{fs, io};

const SWITCH: &str = "/proc/sys/net/ipv4/ip_forward";
/// It exists while forwarding is on only for Hostler's sake, and goes with a reboot as the switch does.
const NOTE: &str = "/run/hostler/turned-forwarding-on";

/// The prefixes of the links of other tools that need forwarding too, and filter it themselves.
pub(super) const OTHER_TOOLS_LINKS: [&str; 5] = ["virbr", "docker", "lxcbr", "podman", "cni"];

fn is_on() -> io::Result<bool> {
    Ok(fs::read_to_string(SWITCH)?.trim() == "1")
}

pub(super) fn is_hostlers() -> bool {
    Path::new(NOTE).exists()
}

/// Comes before the rules are written, and those before [`turn_on`], so that nothing else is ever forwarded.
pub(super) fn claim() -> io::Result<()> {
    if is_on()? {
        return Ok(());
    }
    Path::new(NOTE).parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(NOTE, ""))
}

/// Writing the switch resets every link's own, so it is left alone when it is on.
pub(super) fn turn_on() -> io::Result<()> {
    if is_on()? { Ok(()) } else { fs::write(SWITCH, "1") }
}

pub(super) fn release() -> io::Result<()> {
    fs::write(SWITCH, "0").and_then(|()| fs::remove_file(NOTE))
}

/// Lets queries from a bridge be passed on to a name server on loopback.
pub(super) fn route_to_loopback(bridge: &str, is_allowed: bool) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/ipv4/conf/{bridge}/route_localnet"), if is_allowed { "1" } else { "0" })
}

/// Whether frames that only cross a bridge pass the IP hooks.
pub fn are_bridges_filtered() -> bool {
    fs::read_to_string("/proc/sys/net/bridge/bridge-nf-call-iptables").is_ok_and(|on| on.trim() == "1")
}
