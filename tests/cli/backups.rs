//! `backup` and `restore` on SQLite, and the files that earlier releases wrote.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::scheduler::Scheduler;
use crate::support::{Ran, files, run};

/// Never edit these. Both hold a node that runs the VM `wiki`, and a request that waits.
const BACKUP_1: &[u8] = include_bytes!("../fixtures/format-1.backup");
const STORE_1: &[u8] = include_bytes!("../fixtures/format-1.db");

fn on_its_host(scheduler: &Scheduler, arguments: &[&str], input: &[u8]) -> Ran {
    let mut command = scheduler.terminal.command(arguments);
    run(
        command
            .env("HOSTLER_SETTINGS_DIR", scheduler.folder.path())
            .env("HOSTLER_STATE_DIR", scheduler.folder.path()),
        input,
    )
}

fn contents(folder: &Path) -> Vec<Vec<u8>> {
    files(folder).iter().map(|file| fs::read(file).unwrap()).collect()
}

fn assert_holds_the_fixture(scheduler: &Scheduler) {
    let (terminal, wiki) = (&scheduler.terminal, scheduler.terminal.get("vm", "wiki"));
    assert_eq!((wiki["node"].as_str(), wiki["addresses"][0].as_str()), (Some("node1"), Some("10.0.0.1")));
    assert_eq!(
        ["vms", "volumes", "nics", "networks", "shares"].map(|kind| terminal.list(kind).len()),
        [2, 2, 1, 1, 1]
    );
    assert!(terminal.run(&["snapshot", "list", "wiki"]).ok().contains("first"));
    assert!(terminal.run(&["user", "list"]).ok().contains("reader"));
    assert!(terminal.run(&["events"]).ok().contains("joined"));
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let mut scheduler = Scheduler::start();
    scheduler.kill();
    let state = scheduler.folder.path().join("scheduler");
    files(&state).iter().for_each(|file| fs::remove_file(file).unwrap());
    fs::write(state.join("store.db"), STORE_1).unwrap();
    scheduler.restart();
    assert_holds_the_fixture(&scheduler);
}

#[test]
fn a_backup_of_format_1_is_restored_and_takes_no_change_until_its_node_is_heard_or_skipped() {
    let mut scheduler = Scheduler::start();
    on_its_host(&scheduler, &["restore", "-"], BACKUP_1).fails(1, "a scheduler is running");
    scheduler.kill();
    assert!(on_its_host(&scheduler, &["restore", "-"], BACKUP_1).stderr.contains("replaced-1"));
    scheduler.restart();
    assert_holds_the_fixture(&scheduler);
    let (terminal, request) = (&scheduler.terminal, "spec: [{type: nic, name: new, network: front}]");
    terminal.apply(request, &[]).fails(1, "takes no change until its nodes have said what they hold");
    terminal.run(&["restore", "--status", "--timeout", "0s"]).fails(1, "until it has heard node1");
    assert!(terminal.run(&["restore", "--proceed"]).stderr.contains("Not heard yet: node1"));
    terminal.apply(request, &[]).ok();
    assert_eq!(terminal.get("nic", "new")["addresses"][0], "10.0.0.2");
}

#[test]
fn a_backup_that_is_newer_damaged_or_none_is_refused_and_changes_nothing() {
    let mut scheduler = Scheduler::start();
    scheduler.kill();
    let (text, before) = (String::from_utf8(BACKUP_1.to_vec()).unwrap(), contents(scheduler.folder.path()));
    for (file, cause) in [
        (text.replacen("\"hostler_backup\":1", "\"hostler_backup\":4", 1), "it has format 4"),
        (text.replace("wiki", "wika"), "checksum does not match"),
        (text[..text.len() / 2].to_owned(), "cut short"),
        (text[..20].to_owned(), "cut short"),
        (String::new(), "not a backup"),
        ("spec: []".to_owned(), "not a backup"),
    ] {
        on_its_host(&scheduler, &["restore", "-"], file.as_bytes()).fails(2, cause);
    }
    assert!(contents(scheduler.folder.path()) == before);
}

#[test]
fn a_backup_is_private_and_replaces_only_another_backup() {
    let scheduler = Scheduler::start();
    let (file, other) =
        (scheduler.folder.path().join("backup"), scheduler.folder.path().join("scheduler.toml"));
    for _ in 0..2 {
        scheduler.terminal.run(&["backup", file.to_str().unwrap()]).ok();
    }
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    scheduler.terminal.run(&["backup", other.to_str().unwrap()]).fails(2, "is no backup");
    assert!(scheduler.terminal.run(&["backup", "-"]).ok().contains("PRIVATE KEY"));
    assert!(scheduler.terminal.run(&["events"]).ok().contains("backed-up"));
}

#[test]
fn a_restore_suspends_users_until_an_admin_confirms_them() {
    let mut scheduler = Scheduler::start();
    let (revoked, kept) = (scheduler.user("admin"), scheduler.user("viewer"));
    let backup = scheduler.folder.path().join("backup");
    scheduler.terminal.run(&["backup", backup.to_str().unwrap()]).ok();
    scheduler.terminal.run(&["user", "revoke", "a-admin"]).ok();
    scheduler.kill();
    on_its_host(&scheduler, &["restore", backup.to_str().unwrap()], b"").ok();
    scheduler.restart();
    for user in [&revoked, &kept] {
        let config = hostler_api::ClientConfig::load(&user.config).unwrap().unwrap();
        hostler_api::ClientConfig { servers: scheduler.admin().servers, ..config }
            .save(&user.config)
            .unwrap();
    }

    let listed = scheduler.terminal.run(&["restore", "--proceed"]).ok();
    assert!(listed.contains("user/a-admin"), "{listed}");
    assert!(listed.contains("suspended"), "{listed}");
    revoked.run(&["user", "confirm", "a-admin"]).fails(1, "this user is suspended");
    kept.run(&["get", "vms"]).fails(1, "this user is suspended");
    scheduler.terminal.run(&["user", "confirm", "a-viewer"]).ok();
    kept.run(&["get", "vms"]).ok();
}
