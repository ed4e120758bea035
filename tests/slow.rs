//! Lab tests that take too long for every change. `scripts/test --full` runs them.
#![cfg(test)]

#[path = "support/backup_faults.rs"]
mod backup_faults;
#[path = "support/backups.rs"]
mod backups;
#[path = "support/chain.rs"]
mod chain;
#[path = "support/console.rs"]
#[expect(dead_code, reason = "the guests here only write")]
mod console;
#[path = "support/disk_moves.rs"]
mod disk_moves;
#[path = "support/interruptions.rs"]
mod interruptions;
#[path = "support/kills.rs"]
mod kills;
#[path = "support/lab.rs"]
#[expect(dead_code, reason = "the other lab tests use the rest")]
mod lab;
mod support;
#[path = "support/writer.rs"]
mod writer;

use std::process::Command;

use lab::{Lab, guest_vm, request, vlan};
use support::{BINARY, run, until};

#[test]
fn a_binary_installed_from_git_runs_a_vm_in_a_lab() {
    let home = tempfile::tempdir().unwrap();
    let mut install = Command::new("cargo");
    install.args([
        "install",
        "--git",
        concat!("file://", env!("CARGO_MANIFEST_DIR")),
        "hostler",
        "--root",
        ".",
    ]);
    run(install.current_dir(home.path()).env_remove("CARGO_TARGET_DIR"), b"").ok();

    let lab = Lab::up_with(&home.path().join("bin/hostler"), &["--nodes", "1"]);
    lab.realize(&request(
        "web",
        &[&vlan("front", 100, ""), &guest_vm("web", "node1", "", "{network: front}")],
    ));
    lab.until_answers("operator", "10.0.0.1");
}

#[test]
fn work_completes_through_many_kills_at_every_moment() {
    let lab = Lab::up_with(BINARY.as_ref(), &["--nodes", "1"]);
    let resident = kills::start_resident(&lab);
    for _ in 0..5 {
        for victim in kills::VICTIMS {
            kills::MOMENTS
                .into_iter()
                .for_each(|moment| kills::interrupt_an_apply(&lab, &resident, victim, moment));
        }
    }
    lab.until_phase("vm", "resident", "Running");
    lab.until_answers("operator", "10.0.0.1");
}

#[test]
fn a_migration_survives_every_fault_at_every_stage() {
    let cases =
        interruptions::STAGES.into_iter().flat_map(|stage| interruptions::FAULTS.map(|fault| (stage, fault)));
    interruptions::interrupt_migrations(&Lab::up_with(BINARY.as_ref(), &[]), cases);
}

#[test]
fn a_disk_move_survives_every_fault_at_every_stage() {
    let victims = [Some(kills::Victim::Libvirtd), Some(kills::Victim::Scheduler), None];
    let cases = disk_moves::STAGES.into_iter().flat_map(|stage| victims.map(|victim| (stage, victim)));
    disk_moves::interrupt_disk_moves(&Lab::up_with(BINARY.as_ref(), &["--nodes", "1"]), cases);
}

/// Its nodes have `debian.qcow2`.
fn lab_with_debian(nodes: &str) -> Lab {
    let images = std::env::var("HOSTLER_TEST_DEBIAN")
        .expect("the Debian guest is not built; run this with scripts/test --full");
    let lab = Lab::up_with(BINARY.as_ref(), &["--nodes", nodes]);
    std::fs::copy(format!("{images}/debian.qcow2"), lab.path("images/debian.qcow2")).unwrap();
    until("the nodes have the image", || {
        lab.list("nodes").iter().all(|node| node["images"].to_string().contains("debian"))
    });
    lab
}

#[test]
fn five_clones_of_a_debian_guest_have_their_own_hostnames_and_host_keys() {
    let lab = lab_with_debian("3");
    let key =
        lab.sh("operator", "cd /run/lab/host; ssh-keygen -qt ed25519 -N '' -C test -f key; cat key.pub");
    let vm = format!(
        "{{type: vm, name: golden, vcpus: 1, memory: 384m, volumes: [{{size: 2g, image: debian.qcow2}}], \
         nics: [{{network: front}}], cloud_init: {{user: admin, ssh_authorized_keys: ['{key}']}}}}"
    );
    lab.realize(&request("golden", &[&vlan("front", 100, ""), &vm]));
    // Five emulated guests take long to boot on few cores.
    let identity = |vm: &str| {
        let address = lab.get("vm", vm)["addresses"][0].as_str().unwrap().to_owned();
        let ssh = format!(
            "ssh -i /run/lab/host/key -o BatchMode=yes -o ConnectTimeout=20 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
             admin@{address} 'hostname; cut -d\" \" -f2 /etc/ssh/ssh_host_ed25519_key.pub; cat /etc/machine-id; sync'"
        );
        let said = lab.sh(
            "operator",
            &format!("for try in $(seq 240); do {ssh} 2>/dev/null && exit; sleep 5; done; exit 1"),
        );
        assert_eq!(said.lines().next(), Some(vm));
        said
    };
    let mut all = vec![identity("golden")];
    lab.run(&["clone", "golden", "web", "--count", "5"]).ok();
    let clones = [1, 2, 3, 4, 5].map(|number| format!("web-{number}"));
    all.extend(clones.iter().map(|vm| identity(vm)));
    eprintln!("{all:#?}");
    let distinct = |values: Vec<String>| values.into_iter().collect::<std::collections::BTreeSet<_>>().len();
    assert_eq!(distinct(all.iter().map(|said| said.lines().nth(1).unwrap().to_owned()).collect()), 6);
    assert_eq!(distinct(clones.iter().map(|vm| lab.field("vm", vm, "node")).collect()), 3);
}

#[test]
fn ipv6_and_routes_reach_a_debian_guest_with_and_without_cloud_init() {
    let lab = lab_with_debian("1");
    let key =
        lab.sh("operator", "cd /run/lab/host; ssh-keygen -qt ed25519 -N '' -C test -f key; cat key.pub");
    let network = |name: &str, vlan: u8, dhcp: bool| {
        format!(
            "{{type: network/vlan, name: {name}, parameters: {{vlan_id: {vlan}}}, subnets: [\
             {{cidr: 10.{vlan}.0.0/24, dhcp: {dhcp}, gateway: 192.0.2.{vlan}, nameservers: [10.{vlan}.0.53], search: [corp.example], \
             routes: [{{to: 172.16.0.0/12, via: 10.{vlan}.0.254}}]}}, \
             {{cidr: 'fd00:{vlan}::/64', dhcp: {dhcp}, gateway: 'fd00:{vlan}::1', routes: [{{to: 'fd00:77::/48', via: 'fd00:{vlan}::1'}}]}}]}}"
        )
    };
    let vm = |name: &str, network: &str, extra: &str| {
        format!(
            "{{type: vm, name: {name}, vcpus: 1, memory: 384m, volumes: [{{size: 2g, image: debian.qcow2}}], nics: [{{network: {network}}}], {extra}}}"
        )
    };
    let cloud_init = format!("cloud_init: {{user: admin, ssh_authorized_keys: ['{key}']}}");
    let vms = [
        vm("bare", "served", ""),
        vm("seeded", "served", &cloud_init),
        vm("static", "unserved", &cloud_init),
    ];
    lab.realize(&request(
        "site",
        &[&network("served", 1, true), &network("unserved", 2, false), &vms.join(", ")],
    ));

    // Only a default route leads back to these.
    lab.sh("operator", "ip address add 2001:db8::7/128 dev lo; ip address add 203.0.113.7/32 dev lo");
    let patiently = |command: &str| {
        lab.sh(
            "operator",
            &format!("for try in $(seq 240); do {command} 2>/dev/null && exit; sleep 5; done; exit 1"),
        )
    };
    for (v4, v6) in [("10.1.0.1", "fd00:1::2"), ("10.1.0.2", "fd00:1::3"), ("10.2.0.1", "fd00:2::2")] {
        patiently(&format!("ping -c 1 -W 2 -I 2001:db8::7 {v6}"));
        patiently(&format!("ping -c 1 -W 2 -I 203.0.113.7 {v4}"));
    }
    let ssh = |address: &str, command: &str| {
        patiently(&format!(
            "ssh -i /run/lab/host/key -o BatchMode=yes -o ConnectTimeout=20 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null admin@{address} '{command}'"
        ))
    };
    for address in ["fd00:1::3", "fd00:2::2"] {
        let said = ssh(address, "ip route; ip -6 route; networkctl status eth0");
        for expected in ["default via 192.0.2.", "172.16.0.0/12 via 10.", "fd00:77::/48 via", "corp.example"]
        {
            assert!(said.contains(expected), "{expected}: {said}");
        }
    }

    let listener = lab.in_network_of("operator", || std::net::UdpSocket::bind("[::]:9000")).unwrap();
    let send = |source: &str| {
        format!(
            "s = socket.socket(10, 2); s.bind((\\\"{source}\\\", 0)); s.sendto(b\\\"x\\\", (\\\"fd00:1::1\\\", 9000))"
        )
    };
    let (forged, own) = (send("fd00:1::2"), send("fd00:1::3"));
    ssh(
        "10.1.0.2",
        &format!(
            "sudo ip address replace fd00:1::2/64 dev eth0 nodad; python3 -c \"import socket; {forged}; {own}\""
        ),
    );
    assert_eq!(listener.recv_from(&mut [0]).unwrap().1.ip().to_string(), "fd00:1::3");
    lab.sh("operator", "ip -6 neighbour flush all");
    patiently("ping -c 1 -W 2 fd00:1::2");
    assert!(lab.sh("operator", "ip neighbour show fd00:1::2").contains(&lab.field(
        "nic",
        "bare-nic0",
        "hw_addr"
    )));
}

#[test]
fn the_rolling_reboot_takes_each_host_down_in_turn_and_no_guest_with_it() {
    let lab = Lab::up_with(BINARY.as_ref(), &["--nodes", "3", "--schedulers-on-nodes", "--cpus", "8"]);
    let idle = "{type: vm, name: idle, count: 5, vcpus: 1, memory: 32m}";
    lab.realize(&request("site", &[&vlan("front", 100, ""), &lab::roaming_vm("db", 1, &["nfs"], ""), idle]));
    let writer = writer::Writer::start(&lab, "db", "vdb");
    let boots = || {
        ["node1", "node2", "node3"]
            .map(|node| std::fs::read_to_string(lab.path(&format!("{node}/init.pid"))).unwrap())
    };
    let before = boots();
    let fault = "hostler lab fault --dir \"$LAB\" {{ hostler_node }}";
    let variables = serde_json::json!({"reboot_command": format!("{fault} crash && {fault} heal")});
    let search = format!(
        "{}:{}",
        std::path::Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut playbook = Command::new("ansible-playbook");
    playbook.args([
        "-i",
        "node1,node2,node3,",
        "-e",
        &variables.to_string(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples/rolling-reboot/reboot.yml"),
    ]);
    playbook
        .env("PATH", search)
        .env("LAB", lab.path(""))
        .env("HOSTLER_CONFIG", &lab.config)
        .env("LC_ALL", "C.UTF-8");
    run(&mut playbook, b"").ok();

    assert!(boots().iter().zip(before).all(|(now, before)| *now != before));
    assert!(writer.verify(&lab));
    for node in lab.list("nodes") {
        assert_eq!((node["vms"].as_u64(), node["unschedulable"].as_bool()), (Some(2), Some(false)), "{node}");
    }
}

#[test]
fn the_three_tier_example_builds_a_shop_and_a_killed_run_creates_nothing_twice() {
    let lab = lab_with_debian("2");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/three-tier");
    run(Command::new("cp").args(["-r", example]).arg(lab.path("operator/shop")), b"").ok();
    let script = |script: &str| format!("cd /run/lab/host/shop; export HOME=$PWD LC_ALL=C.UTF-8; {script}");
    let sh = |text: &str| lab.sh("operator", &script(text));
    let runbook = "hostler run runbook.yaml --set token=s3cret";
    sh("python3 api.py --token s3cret >api.log 2>&1 &");
    until("the API listens", || lab.holds("operator", "ss -Htl sport = 8642 | grep ."));
    assert!(sh(&format!("{runbook} --check")).contains("vm/db"));

    let first = sh(&format!("{runbook} >first.log 2>&1 & echo $!"));
    until("the request is applied", || lab.line("get vm/web").code == Some(0));
    sh(&format!("kill -KILL {first}"));
    let ids = || {
        ["vms", "volumes", "nics"]
            .map(|kind| lab.list(kind).iter().map(|view| view["id"].clone()).collect::<Vec<_>>())
    };
    let before = ids();
    let said = sh(&format!("{runbook} 2>&1"));
    assert!(said.ends_with("url: http://10.10.0.10/"), "{said}");
    assert!(!said.contains("s3cret"), "{said}");
    until("the page is served", || {
        lab.holds(
            "operator",
            "curl -fsS -m 60 http://10.10.0.10/ | grep -x 'web: app: db: 42 teapots in stock'",
        )
    });
    assert!(
        sh("curl -fsS -H 'X-Auth-Token: s3cret' 127.0.0.1:8642/zones")
            .contains("<a name=\"www\">10.10.0.10</a>")
    );
    assert_eq!((ids(), sh("grep -c 'POST /keypairs' api.log")), (before, "1".to_owned()));

    // The real Ansible takes the dynamic inventory too, and cloud-init has nothing to complain of.
    sh(
        "printf '#!/bin/sh\\nexec hostler inventory --network shop-back \"$@\"\\n' >inventory; chmod +x inventory",
    );
    let status = sh(
        "ansible -i inventory --private-key id_shop tier_app -m raw -a 'cloud-init status --wait --long; echo $SSH_CONNECTION' 2>&1",
    );
    assert!(status.contains("status: done"), "{status}");
    assert!(status.contains(" 10.20.0."), "{status}");
}

#[test]
fn backups_of_a_writing_guest_hold_their_instants_in_any_order_of_events() {
    for (kind, seed) in [("file", 2), ("nfs", 3), ("file", 4)] {
        chain::run(&Lab::up_with(BINARY.as_ref(), &[]), kind, seed);
    }
}

#[test]
fn backups_survive_every_fault_at_every_stage() {
    backup_faults::at_every_stage(&Lab::up_with(BINARY.as_ref(), &["--nodes", "1"]));
}

#[test]
fn backups_survive_the_death_of_libvirtd_while_it_begins_one() {
    backup_faults::while_libvirt_begins_the_job(&Lab::up_with(BINARY.as_ref(), &["--nodes", "1"]));
}

#[test]
fn s3_holds_backups_that_restic_can_read() {
    let weed =
        std::env::var("HOSTLER_TEST_WEED").expect("there is no S3 server; run this test with scripts/test");
    let lab = Lab::up_with(BINARY.as_ref(), &["--nodes", "1"]);
    let identity = r#"{"identities": [{"name": "test", "credentials": [{"accessKey": "KEY", "secretKey": "SECRET"}], "actions": ["Admin", "Read", "Write", "List"]}]}"#;
    std::fs::write(lab.path("operator/s3.json"), identity).unwrap();
    let server = lab.sh(
        "operator",
        &format!("cd /run/lab/host; mkdir weed; setsid {weed} server -dir=weed -ip=198.18.0.3 -volume.max=20 -master.volumeSizeLimitMB=100 -s3 -s3.config=s3.json >weed.log 2>&1 & echo $!"),
    );
    let s3 = "curl -fsS -m 10 --aws-sigv4 aws:amz:us-east-1:s3 -u KEY:SECRET -H x-amz-content-sha256:UNSIGNED-PAYLOAD -X PUT";
    until("the bucket takes files", || {
        lab.holds(
            "operator",
            &format!("{s3} http://198.18.0.3:8333/vms || :; {s3} -d x http://198.18.0.3:8333/vms/probe"),
        )
    });
    let stated = |secret: &str| {
        let place = "url: 's3://vms/site', endpoint: 'http://198.18.0.3:8333', access_key_id: KEY";
        request(
            "vault",
            &[&format!(
                "{{type: repository, name: vault, {place}, secret_access_key: {secret}, password: {}}}",
                backups::PASSWORD
            )],
        )
    };
    lab.apply(&stated("WRONG"), &["--wait"]).fails(1, "403");
    lab.realize(&stated("SECRET"));

    let vault = backups::Vault { lab: &lab, folder: lab.path("unseen") };
    lab.realize(&request("box", &[&lab::idle_vm("box", "node1", "volumes: [{size: 64m}]")]));
    let mut noise = backups::write_noise(&lab, "box", 40);
    let first = vault.back_up("box");
    noise[..8 << 20].copy_from_slice(&backups::write_noise(&lab, "box", 8));
    let second = vault.back_up("box");
    assert_eq!(second["read_bytes"], 8 << 20);
    lab.run(&["backup", "delete", first["id"].as_str().unwrap()]).ok();
    lab.run(&["backup", "verify"]).ok();
    assert!(vault.disk_by_hostler(&second, "box-disk0").starts_with(&noise));
    let environment =
        format!("AWS_ACCESS_KEY_ID=KEY AWS_SECRET_ACCESS_KEY=SECRET RESTIC_PASSWORD={}", backups::PASSWORD);
    lab.sh("operator", &format!("{environment} restic --no-cache -o s3.region=us-east-1 -r s3:http://198.18.0.3:8333/vms/site check --read-data"));

    lab.sh("operator", &format!("kill -KILL {server}"));
    lab.run(&["backup", "create", "box"]).fails(1, "Connection refused");
}
