//! The NFS options that a share may have. QEMU's image lock is all that keeps two hosts off one disk, so an
//! option that weakens locks, or lets a write fail unseen, is refused.

use crate::problem::{Invalid, invalid, nearest, quote};

pub const NFS_PORT: u16 = 2049;

/// The mount options that leave locks and writes as they are, at least with some value.
const KNOWN: &str = "ac acdirmax acdirmin acregmax acregmin actimeo async clientaddr cto defaults fg hard intr \
    local_lock lock lookupcache max_connect minorversion nconnect nfsvers noac noatime nodev nodiratime noexec \
    nofail noresvport nosharecache nosuid port proto rdma relatime resvport retrans rsize rw sec sharecache sync \
    tcp timeo vers wsize xprtsec _netdev";

const CANNOT_FENCE: &str = "has locks that cannot fence a host";
/// Why disks are not safe under an option, whether it was typed or the kernel reports it.
pub fn hazard(option: &str) -> Option<&'static str> {
    let (key, value) = option.split_once('=').unwrap_or((option, ""));
    match (key, value) {
        ("soft" | "softerr", _) => Some("lets a write fail while the server is away"),
        ("nolock", _) | ("local_lock", "all" | "flock" | "posix") => Some("hides locks from other hosts"),
        ("vers" | "nfsvers", version) if !matches!(version, "4" | "4.1" | "4.2") => Some(CANNOT_FENCE),
        ("minorversion", minor) if !matches!(minor, "1" | "2") => Some(CANNOT_FENCE),
        ("proto", "udp" | "udp6") => Some("works only with NFS 3, whose locks cannot fence a host"),
        ("ro", _) => Some("allows no writes"),
        _ => None,
    }
}

/// What a mount must be, for a remedy.
pub const SAFE_MOUNT: &str = "NFS 4.1 or later, `hard`, writable and with the server's locks";

pub fn check_option(option: &str) -> Result<(), Invalid> {
    let key = option.split_once('=').map_or(option, |(key, _)| key);
    if let Some(hazard) = hazard(option) {
        invalid!("the option {} {hazard}; remove it, since a share must be {SAFE_MOUNT}", quote(option));
    }
    if !KNOWN.split(' ').any(|known| known == key) {
        let remedy = nearest(key, KNOWN.split(' '))
            .map_or("remove it".to_owned(), |near| format!("did you mean `{near}`?"));
        invalid!("{} is not an option that a share can have; {remedy}", quote(option));
    }
    if !option.chars().all(|c| c.is_ascii_alphanumeric() || "-._:=".contains(c)) {
        invalid!("{} is not a mount option; write one such as `vers=4.2`", quote(option));
    }
    if key == "lookupcache"
        && !matches!(option, "lookupcache=none" | "lookupcache=pos" | "lookupcache=positive")
    {
        invalid!("{} would hide a volume that another node has just made; remove it", quote(option));
    }
    Ok(())
}

/// A URL's `HOST[:PORT]`, taken apart. An IPv6 address keeps its brackets.
pub fn host_and_port(server: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (server, None),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            host.starts_with(|c: char| c.is_ascii_alphanumeric())
                && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        }
    };
    is_host.then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_options_that_keep_disks_safe_pass() {
        for option in ["hard", "vers=4.1", "nfsvers=4", "nconnect=8", "local_lock=none", "_netdev"] {
            assert_eq!(check_option(option), Ok(()), "{option}");
        }
        for (option, cause) in [
            ("soft", "write fail"),
            ("softerr", "write fail"),
            ("nolock", "hides locks"),
            ("local_lock=posix", "hides locks"),
            ("vers=3", "cannot fence"),
            ("vers=3.0", "cannot fence"),
            ("nfsvers=03", "cannot fence"),
            ("vers=4.00", "cannot fence"),
            ("minorversion=00", "cannot fence"),
            ("proto=udp", "cannot fence"),
            ("nfsvers=4.0", "cannot fence"),
            ("minorversion=0", "cannot fence"),
            ("ro", "no writes"),
            ("lookupcache=all", "would hide"),
            ("remount", "not an option"),
            ("nconect=2", "did you mean `nconnect`?"),
            ("sec=sys soft", "not a mount option"),
        ] {
            let message = check_option(option).unwrap_err().0;
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_server_is_a_host_with_or_without_a_port() {
        assert_eq!(host_and_port("nas.example"), Some(("nas.example", None)));
        assert_eq!(host_and_port("[fd00::1]"), Some(("[fd00::1]", None)));
        assert_eq!(host_and_port("[fd00::1]:2050"), Some(("[fd00::1]", Some(2050))));
        for server in ["", "-o", "fd00::1", "nas:http", "a,b", "[nas]"] {
            assert_eq!(host_and_port(server), None, "{server}");
        }
    }
}
