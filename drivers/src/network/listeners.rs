//! The ports that the host itself listens on. Forwarding one would take it away, and it may be SSH's.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hostler_model::kinds::{HostPort, Protocol};

/// The kernel's numbers for a listening TCP socket, and for a UDP socket that is not connected.
const TABLES: [(&str, Protocol, &str); 4] = [
    ("tcp", Protocol::Tcp, "0A"),
    ("tcp6", Protocol::Tcp, "0A"),
    ("udp", Protocol::Udp, "07"),
    ("udp6", Protocol::Udp, "07"),
];
/// From here up, UDP sockets are clients that come and go.
const FIRST_EPHEMERAL: u16 = 32768;

/// Loopback is never forwarded, so what listens only there is left out.
pub fn host_ports() -> BTreeSet<HostPort> {
    let of_table = |(table, protocol, state)| {
        // A kernel without IPv6 lacks two of them.
        let text = std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        text.lines().filter_map(|line| listener(line, protocol, state)).collect::<Vec<_>>()
    };
    TABLES.into_iter().flat_map(of_table).collect()
}

fn listener(line: &str, protocol: Protocol, listening: &str) -> Option<HostPort> {
    let mut columns = line.split_whitespace();
    let (address, port) = columns.nth(1)?.split_once(':').filter(|_| columns.nth(1) == Some(listening))?;
    // An address is printed as 32-bit words in the machine's byte order.
    let word = |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes: Vec<u8> = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => IpAddr::from(Ipv4Addr::from(bytes)),
        Err(bytes) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    let number = u16::from_str_radix(port, 16).ok()?;
    let takes_ipv4 = address.is_unspecified() || (address.is_ipv4() && !address.is_loopback());
    (takes_ipv4 && (protocol == Protocol::Tcp || number < FIRST_EPHEMERAL))
        .then_some(HostPort { number, protocol })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listeners_that_ipv4_can_reach_from_outside_count() {
        let port = |local: &str, state: &str| {
            listener(&format!("   0: {local} 00000000:0000 {state} 00000000:00000000"), Protocol::Tcp, "0A")
                .map(|port| port.number)
        };
        for local in
            ["00000000", "0100000A", "00000000000000000000000000000000", "0000000000000000FFFF00000100000A"]
        {
            assert_eq!(port(&format!("{local}:0016"), "0A"), Some(22), "{local}");
        }
        for local in [
            "0100007F",
            "00000000000000000000000001000000",
            "0000000000000000FFFF00000100007F",
            "local_address",
        ] {
            assert_eq!(port(&format!("{local}:0016"), "0A"), None, "{local}");
        }
        assert_eq!(port("0100000A:0016", "01"), None);
    }
}
