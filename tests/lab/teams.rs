//! Daily work on real guests: pausing, real usage, tunnels, and the backups of projects.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::Value;

use crate::backups::Vault;
use crate::console::Guest;
use crate::lab::{Lab, guest_vm, idle_vm, request};
use crate::support::{Terminal, run, until, until_some};
use crate::up;

fn json(terminal: &Terminal, words: &str) -> Value {
    serde_json::from_str(&terminal.line(&format!("{words} -o json")).ok()).unwrap()
}

fn operator_of(lab: &Lab, project: &str, grants: &str) -> Terminal {
    lab.apply(&request(project, &[&format!("{{type: project, name: {project}, {grants}}}")]), &[]).ok();
    let config = lab.path(&format!("{project}.toml"));
    lab.line(&format!("user create {project} --role operator --project {project} --file -")).ok();
    lab.run(&["user", "token", "create", project, "--file", config.to_str().unwrap()]).ok();
    Terminal { binary: lab.binary.clone(), config }
}

#[test]
fn a_paused_guest_stays_so_through_a_restart_of_its_agent_and_goes_on_where_it_was() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request("web", &[&guest_vm("web", "node1", "", "")]));
    let boot = Guest::of(&lab, "web").boot_id();
    let state = || lab.sh("node1", "virsh list --state-paused --uuid").trim().len();
    assert_eq!(lab.line("pause vm/web --wait").ok(), "vm/web pausing\n");
    lab.fault("node1", "kill");
    lab.fault("node1", "heal");
    lab.realize(&request("other", &[&idle_vm("other", "node1", "")]));
    assert_eq!((lab.field("vm", "web", "phase").as_str(), state()), ("Paused", 36));
    lab.line("resume web --wait").ok();
    assert_eq!((Guest::of(&lab, "web").boot_id(), state()), (boot, 0));
    lab.line("pause web --wait").ok();
    lab.line("stop web --wait").ok();
    lab.line("start web --wait").ok();
    assert_eq!(lab.field("vm", "web", "phase"), "Running");
}

#[test]
fn real_usage_is_shown_and_a_share_warns_before_its_guest_pauses() {
    let lab = up(&["--nodes", "1"]);
    lab.sh("node1", "mkdir /run/small; mount -t tmpfs -o size=20m small /run/small");
    let vm = guest_vm("web", "node1", "{name: data, type: volume/nfs, share: small, size: 64m}", "");
    lab.realize(&request("web", &["{type: share, name: small, path: /run/small}", &vm]));
    let mut guest = Guest::of(&lab, "web");
    guest.sh("dd if=/dev/urandom of=/dev/vdb bs=1M count=18 conv=fsync");
    guest.type_line(
        "while :; do dd if=/dev/urandom of=/dev/vda bs=1M seek=40 count=1 conv=fsync 2>/dev/null; done",
    );

    let top = until_some("the guest's work shows", || {
        Some(json(&lab, "top vm/web")[0].clone())
            .filter(|top| top["per_second"]["disk_written_bytes"].as_u64() > Some(0))
    });
    assert!(
        top["per_second"]["millicores"].as_u64() > Some(0)
            && top["memory_used_bytes"].as_u64() > Some(1 << 20),
        "{top}"
    );
    assert!(json(&lab, "top nodes")[0]["per_second"]["millicores"].as_u64() > Some(0));
    assert!(lab.line("top vms").ok().lines().nth(1).unwrap().contains("iB/s"));

    until("the share warns", || lab.field("share", "small", "message").contains("nearly full"));
    until("the volume's bytes show", || {
        lab.get("volume", "web-data")["used_bytes"].as_u64() >= Some(18 << 20)
    });
    let space = &lab.get("share", "small")["space"];
    assert_eq!(space["used_bytes"].as_u64().unwrap() + space["free_bytes"].as_u64().unwrap(), 20 << 20);
    assert!(lab.line("metrics").ok().contains(r#"hostler_share_nearly_full{share="small"} 1"#));
    assert_eq!(lab.field("vm", "web", "phase"), "Running");
}

#[test]
fn a_token_reaches_a_nat_guest_of_its_project_through_a_tunnel_and_with_ssh() {
    let lab = up(&["--nodes", "1"]);
    let dev = operator_of(&lab, "dev", "");
    let nat = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
    dev.apply(&request("web", &[nat, &guest_vm("web", "node1", "", "{network: nat}")]), &["--wait"]).ok();
    let page = || run(&mut dev.command(&["tunnel", "vm/web", "--port", "80"]), b"GET /none HTTP/1.0\r\n\r\n");
    until("the guest's web server answers", || page().stdout.contains("404 Not Found"));
    dev.line("tunnel web --port 81").fails(1, "refused");

    let mut listening = dev
        .command(&["tunnel", "web", "--port", "80", "--listen", "0"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let address = BufReader::new(listening.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (mut connection, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    connection
        .write_all(b"GET /none HTTP/1.0\r\n\r\n")
        .and_then(|()| connection.read_to_string(&mut answer))
        .unwrap();
    listening.kill().and_then(|()| listening.wait()).unwrap();
    assert!(answer.contains("404 Not Found"), "{answer}");

    // The guest has no SSH server, so its web server answers what ssh says first.
    let ssh = lab.line("ssh --project dev -p 80 -o LogLevel=DEBUG -o BatchMode=yes ops@web");
    assert!(ssh.stderr.contains("banner line 0: HTTP/1."), "{ssh:?}");
}

#[test]
fn two_projects_share_a_repository_and_neither_reaches_the_other_s_backups() {
    let lab = up(&["--nodes", "1"]);
    Vault::new(&lab);
    let [dev, ops] =
        ["dev", "ops"].map(|project| operator_of(&lab, project, "repositories: [vault], quota: {disk: 20m}"));
    let [of_dev, of_ops] = [&dev, &ops].map(|user| {
        user.apply(&request("web", &[&idle_vm("web", "node1", "volumes: [{size: 8m}]")]), &["--wait"]).ok();
        user.line("backup create vm/web").ok();
        let listed = json(user, "get backups -A");
        assert_eq!(listed.as_array().unwrap().len(), 1);
        listed[0]["id"].as_str().unwrap().to_owned()
    });
    assert_eq!(
        (json(&lab, "backup list"), json(&lab, "backup list -A").as_array().unwrap().len()),
        (serde_json::json!([]), 2)
    );
    for words in
        ["backup delete ID", "backup verify --backup ID", "backup restore web --backup ID --as stolen"]
    {
        dev.line(&words.replace("ID", &of_ops)).fails(1, "there is no backup");
    }
    let stolen = format!(
        "{{type: volume, name: stolen, size: 8m, image: {{backup: '{of_ops}', repository: vault, volume: web-disk0}}}}"
    );
    dev.apply(&request("stolen", &[&stolen]), &["--wait"]).fails(1, "backup");
    dev.line("delete request/stolen --now --yes --wait").ok();

    dev.line(&format!("backup restore web --backup {of_dev} --as copy")).ok();
    dev.line("backup restore web --as another").fails(1, "disk: used 16 MiB, asked 8 MiB, limit 20 MiB");
    dev.line("backup restore web --yes").fails(1, "disk: used 16 MiB, asked 8 MiB, limit 20 MiB");
}
