//! Placement on real nodes, and the ports that it hands out.

use serde_json::Value;

use crate::console::Guest;
use crate::lab::{Lab, request};
use crate::support::{run, until};
use crate::up;

const NAT: &str = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
const NODE1: &str = "198.18.0.11";

fn vm(name: &str, extra: &str) -> String {
    format!("{{type: vm, name: {name}, vcpus: 1, memory: 32m, {extra}}}")
}

#[test]
fn a_tainted_node_takes_only_the_vm_that_tolerates_it_and_a_label_lets_a_waiting_one_start() {
    let lab = up(&[]);
    lab.run(&["node", "taint", "node1", "gpu=true:NoSchedule"]).ok();
    let tolerant = vm("tolerant", "annotations: {tolerations: [{key: gpu, operator: Exists}]}");
    let both = request("both", &[&vm("plain", "count: 2"), &tolerant]);
    let plan = run(&mut lab.command(&["plan", "-f", "-", "-o", "json"]), both.as_bytes()).ok();
    assert!(lab.list("vms").is_empty());
    lab.realize(&both);
    let nodes = |vms: &[Value]| Vec::from_iter(vms.iter().map(|vm| vm["node"].as_str().unwrap().to_owned()));
    assert_eq!(nodes(&lab.list("vms")), ["node2", "node2", "node1"]);
    assert_eq!(
        nodes(serde_json::from_str::<Value>(&plan).unwrap()["vms"].as_array().unwrap()),
        nodes(&lab.list("vms"))
    );
    assert_eq!(lab.sh("node1", "virsh list --uuid"), lab.field("vm", "tolerant", "id"));

    let picky = request("picky", &[&vm("picky", "annotations: {nodeSelector: {disk: ssd}}")]);
    lab.apply(&picky, &[]).fails(0, "2 nodes  nodeSelector disk=ssd does not match");
    lab.run(&["node", "label", "node1", "disk=ssd"]).ok();
    assert!(lab.field("vm", "picky", "message").contains("taint gpu=true:NoSchedule is not tolerated"));
    lab.run(&["node", "label", "node2", "disk=ssd"]).ok();
    lab.until_phase("vm", "picky", "Running");
    assert_eq!(lab.field("vm", "picky", "node"), "node2");
}

fn greets(lab: &Lab, from: &str, port: u16) -> bool {
    lab.holds(
        from,
        &format!("curl --noproxy '*' --silent --max-time 5 http://{NODE1}:{port}/ | grep 'Hello from web '"),
    )
}

#[test]
fn a_forwarded_port_reaches_its_guest_and_a_second_vm_with_that_port_lands_elsewhere() {
    let lab = up(&[]);
    let ports = |host| {
        format!(
            "nics: [{{network: nat}}], ports: [{{host: {host}, guest: 80}}, {{host: 53, guest: 7, protocol: udp}}]"
        )
    };
    let web = |host| {
        let guest = vm("web", &format!("volumes: [{{size: 64m, image: guest.qcow2}}], {}", ports(host)));
        request("web", &[NAT, &guest.replace("32m", "256m")])
    };
    lab.realize(&web(8080));
    // Without the port, both would go to the node that they prefer.
    let stream =
        "{weight: 1, preference: {matchFields: [{key: metadata.name, operator: In, values: [node1]}]}}";
    let rival = |name| {
        request(
            name,
            &[&vm(
                name,
                &format!(
                    "{}, annotations: {{affinity: {{nodeAffinity: {{preferred: [{stream}]}}}}}}",
                    ports(8080)
                ),
            )],
        )
    };
    lab.realize(&rival("second"));
    assert_eq!([lab.field("vm", "web", "node"), lab.field("vm", "second", "node")], ["node1", "node2"]);
    lab.apply(&rival("third"), &[]).fails(0, "is taken by another VM");
    lab.run(&["delete", "request", "third"]).ok();

    until("the port answers", || greets(&lab, "operator", 8080));
    assert!(greets(&lab, "node1", 8080));
    assert!(greets(&lab, "node2", 8080));
    let mut guest = Guest::of(&lab, "web");
    for is_filtered in [1, 0] {
        // The kernel may lack `br_netfilter`, which decides whether the call is bridged or routed.
        lab.holds("node1", &format!("echo {is_filtered} >/proc/sys/net/bridge/bridge-nf-call-iptables"));
        assert!(
            guest.holds(&format!("timeout 20 wget -q -O - http://{NODE1}:8080/ | grep Hello")),
            "from itself"
        );
    }
    until("a datagram reaches the guest", || {
        lab.sh("operator", &format!("bash -c 'echo >/dev/udp/{NODE1}/53'"));
        guest.sh("awk '/^Udp:/ { no_port = $3 } END { print no_port }' /proc/net/snmp") != "0"
    });
    lab.sh("operator", &format!("ip route add 10.9.0.0/24 via {NODE1}"));
    assert!(
        !lab.holds("operator", "curl --noproxy '*' --max-time 2 http://10.9.0.2/"),
        "past the forwarded port"
    );

    lab.realize(&web(8081));
    assert!(greets(&lab, "operator", 8081));
    assert!(!greets(&lab, "operator", 8080));
    assert_eq!(lab.launches("node1", &lab.field("vm", "web", "id")), 1);
    lab.run(&["delete", "vm", "web", "--wait"]).ok();
    assert!(!lab.holds("node1", "nft list ruleset | grep dnat"));
}

#[test]
fn a_port_that_the_host_listens_on_is_never_taken_from_it() {
    let lab = up(&["--nodes", "1"]);
    let with_port =
        |name| request(name, &[NAT, &vm(name, "nics: [{network: nat}], ports: [{host: 7443, guest: 22}]")]);
    lab.realize(&with_port("early"));
    // Any server will do.
    let folders = "HOSTLER_SETTINGS_DIR=/run/other HOSTLER_STATE_DIR=/run/other";
    lab.sh("node1", &format!("{folders} setsid --fork {} scheduler >/dev/null 2>&1", lab.binary.display()));
    until("the host has its port", || {
        lab.holds("operator", &format!("timeout 2 bash -c ': </dev/tcp/{NODE1}/7443'"))
    });
    until("the NIC says why", || {
        lab.field("nic", "early-nic0", "message").contains("the host itself listens on port 7443/tcp")
    });

    lab.run(&["delete", "vm", "early", "--wait"]).ok();
    until("the node reports the port", || lab.get("node", "node1")["host_ports"][0]["number"] == 7443);
    lab.apply(&with_port("late"), &[]).fails(0, "1 node   the host itself listens on port 7443/tcp");
}
