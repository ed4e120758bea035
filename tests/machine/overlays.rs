//! Hosts that have only IPv6, and overlays inside WireGuard. Namespaces stand in for the guests.

use hostler_drivers::network::tap_name;

use crate::host::BootedHost;
use crate::namespaces::{mac, stand_in_vm};
use crate::site::{Cpu, FILES, Site};

const NETWORK: &str =
    "{type: network/vxlan, name: net, parameters: {vni: 7}, subnets: [{cidr: 10.0.0.0/24}]}";

fn tap(host: &BootedHost, vm: &str) -> String {
    tap_name(host.id("nic", &format!("{vm}-nic0")).parse().unwrap())
}

/// Pings from one guest to the other with the largest packets that fit, which are filled with `word`.
fn ping(word: &str, mtu: u32) -> String {
    let pattern: String = word.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("ip netns exec guest ping -c 3 -W 5 -M do -s {} -p {pattern} 10.0.0.2", mtu - 28)
}

fn is_on_the_wire(site: &Site, bytes: &[u8]) -> bool {
    site.frames(&site.hv1, "eth0").iter().any(|frame| frame.windows(bytes.len()).any(|own| own == bytes))
}

fn fragments(host: &BootedHost) -> String {
    host.sh("nstat -asz IpFragCreates Ip6FragCreates")
}

#[test]
fn hosts_with_only_ipv6_form_a_cluster_and_encryption_leaves_no_guests_bytes_on_the_wire() {
    let site = Site::boot(Cpu::Plain);
    let (hv1, hv2) = (&site.hv1, &site.hv2);
    for (host, number) in [(hv1, 1), (hv2, 2)] {
        host.sh(&format!(
            "systemctl mask --now systemd-networkd.socket systemd-networkd; ip -4 address flush dev eth0
             ip address add 2001:db8::{number}/64 dev eth0 nodad; apt-get install -y {FILES}/hostler.deb"
        ));
    }
    hv2.write("/etc/exports", "/srv/vms 2001:db8::/64(rw,no_subtree_check)");
    hv2.write("/etc/nfs.conf.d/short.conf", "[nfsd]\ngrace-time=15\nlease-time=15");
    hv2.sh("install -d -o libvirt-qemu /srv/vms; systemctl start nfs-server");
    assert!(hv1.run("hostler init --allow-emulation 2>&1").ok().contains("https://[2001:db8::1]:7446/"));
    hv2.sh(&format!(
        "hostler join --allow-emulation {}; : </dev/tcp/2001:db8::1/7446",
        hv1.sh("hostler token create")
    ));
    hv1.realize("{id: nas, spec: [{type: share, name: nas, url: 'nfs://[2001:db8::2]/srv/vms'}]}");
    hv1.realize("{id: idle, spec: [{type: vm, name: idle, vcpus: 1, memory: 32m, volumes: [{type: volume/nfs, size: 8m}, {size: 8m}]}]}");
    hv1.sh("hostler migrate idle");

    let on = |name, number, node| {
        stand_in_vm(name, number, "network: net", &format!("annotations: {{nodeName: {node}}}"))
    };
    hv1.apply(&format!("{{id: site, spec: [{NETWORK}, {}, {}]}}", on("a", 1, "hv1"), on("b", 2, "hv2")), "")
        .ok();
    for (host, vm, number) in [(hv1, "a", 1), (hv2, "b", 2)] {
        let (tap, mac) = (tap(hv1, vm), mac(number));
        host.until(&format!("ip link show {tap}"));
        host.sh(&format!(
            "systemctl stop hostler-agent; ip link delete {tap}; ip netns add guest
             ip link add {tap} type veth peer eth0 address {mac} netns guest; ip link set {tap} alias 'hostler:tap with queues'
             ip -n guest link set eth0 up; ip -n guest address add 10.0.0.{number}/24 dev eth0; systemctl start hostler-agent"
        ));
    }
    assert_eq!(hv1.get("network", "net")["mtu"], 1430);
    hv1.until(&ping("in-plain", 1430));
    assert!(is_on_the_wire(&site, b"in-plain"));

    hv1.sh("sed -i 's/^#encrypt_overlays = false/encrypt_overlays = true/' /etc/hostler/scheduler.toml; systemctl restart hostler-scheduler");
    hv1.sh("hostler wait network/net");
    for host in [hv1, hv2] {
        host.until("ip -details link show type vxlan | grep 'local fd48:'");
    }
    assert_eq!(hv1.get("network", "net")["mtu"], 1338);
    let before = fragments(hv1);
    hv1.until(&ping("a-secret", 1338));
    assert_eq!(fragments(hv1), before);

    // Without its agent and its tunnel, a node has only the default route left.
    hv1.sh(
        "systemctl stop hostler-agent; ip link set hswireguard down; ip -6 route add default via 2001:db8::2
            ip address add $(ip -details link show type vxlan | grep -o 'local fd48:[0-9a-f:]*' | cut -d' ' -f2)/128 dev lo",
    );
    assert_ne!(hv1.run(&ping("a-secret", 1338)).code, Some(0));
    hv1.sh("ip -6 address flush dev lo scope global; systemctl start hostler-agent");
    hv1.until(&ping("a-secret", 1338));

    for (host, number) in [(hv1, 1), (hv2, 2)] {
        host.sh(&format!(
            "ip address add 198.18.1.{number}/24 dev eth0; sed -i 's/^#address = .*/address = \"198.18.1.{number}\"/' /etc/hostler/agent.toml
             systemctl restart hostler-agent"
        ));
    }
    let is_wireguard_over_ipv4 =
        |frame: &Vec<u8>| frame[12..14] == [8, 0] && frame.get(36..38) == Some(&7447_u16.to_be_bytes());
    crate::host::eventually("the tunnel runs over IPv4", || {
        (hv1.run(&ping("a-secret", 1338)).code == Some(0)
            && site.frames(hv1, "eth0").iter().any(is_wireguard_over_ipv4))
        .then_some(())
    });

    assert!(!is_on_the_wire(&site, b"a-secret"));
    let key = hv2.sh("base64 /var/lib/hostler/agent/wireguard.key");
    assert!(!hv1.sh("hostler get nodes -o json").contains(&key));
    assert_eq!(hv2.sh("stat -c %a /var/lib/hostler/agent/wireguard.key"), "600");
}
