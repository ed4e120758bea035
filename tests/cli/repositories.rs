//! Repositories and policies, as far as no node is needed.

use crate::scheduler::Scheduler;
use crate::support::run;

const SECRETS: [&str; 4] = ["correct-horse", "AKIAEXAMPLE", "s3-secret", "battery-staple"];
const VAULT: &str = "{id: vault, spec: [{type: repository, name: vault, url: 's3://bucket/vms', endpoint: 'http://127.0.0.1:9', \
                     password: correct-horse, access_key_id: AKIAEXAMPLE, secret_access_key: s3-secret}]}";

fn policy(extra: &str) -> String {
    format!(
        "{{id: nightly, spec: [{{type: backup_policy, name: nightly, repository: vault, selector: {{}}, schedule: '0 2 * * *', {extra}}}]}}"
    )
}

#[test]
fn no_output_shows_a_repositorys_secrets() {
    let scheduler = Scheduler::start();
    let admin = &scheduler.terminal;
    let mut said = admin.apply(VAULT, &["-o", "json"]).ok()
        + &admin.apply(&policy("cluster_password: battery-staple"), &[]).ok();
    for command in [
        "get repositories -o json",
        "describe repository vault",
        "get backup_policies -o yaml",
        "describe backup_policy nightly",
        "events",
        "metrics",
    ] {
        said += &admin.run(&Vec::from_iter(command.split(' '))).ok();
    }
    let plan = run(
        &mut admin.command(&["plan", "-f", "-"]),
        VAULT.replace("correct-horse", "correct-horse-2").as_bytes(),
    )
    .ok();
    assert!(plan.contains("password"), "{plan}");
    assert!(said.contains("s3://bucket/vms"), "{said}");
    for secret in SECRETS {
        assert!(!said.contains(secret), "{said}");
        assert!(!plan.contains(secret), "{plan}");
    }
}

#[test]
fn an_operator_may_state_a_policy_but_no_repository_and_no_cluster_password() {
    let scheduler = Scheduler::start();
    let operator = scheduler.user("operator");
    operator.apply(VAULT, &[]).fails(1, "only an admin");
    scheduler.terminal.apply(VAULT, &[]).ok();
    operator.apply(&policy("cluster_password: mine"), &[]).fails(1, "only an admin");
    operator.apply(&policy("keep: {daily: 7}"), &[]).ok();
    scheduler
        .terminal
        .run(&["delete", "repository", "vault"])
        .fails(1, "in use by backup_policy \"nightly\"");
}

#[test]
fn a_mistake_in_a_policy_or_a_repository_is_named() {
    let scheduler = Scheduler::start();
    let repository = |fields: &str| format!("spec: [{{type: repository, name: r, {fields}}}]");
    for (file, cause) in [
        (policy("keep: {last: 0}"), "would keep no backup"),
        (policy("keep: {dayly: 7}"), "did you mean `daily`"),
        (policy("timezone: Berlin"), "not a time zone"),
        (policy("verify: weekly"), "not a schedule"),
        (repository("path: /mnt/b"), "has no `password`"),
        (repository("path: backups, password: x"), "absolute path"),
        (repository("url: 'https://example.com/b', password: x"), "not a repository's URL"),
        (repository("url: 's3://b', password: x"), "has no `access_key_id`"),
        (repository("path: /mnt/b, region: eu, password: x"), "only for an `s3://` URL"),
    ] {
        scheduler.terminal.apply(&file, &[]).fails(2, cause);
    }
}

#[test]
fn backup_refuses_a_file_that_is_a_vms_name() {
    let scheduler = Scheduler::start();
    let folder = tempfile::tempdir().unwrap();
    scheduler.terminal.apply("spec: [{type: vm, name: web, vcpus: 1, memory: 1g}]", &[]).ok();
    let backup = |file| run(scheduler.terminal.command(&["backup", file]).current_dir(folder.path()), b"");
    backup("web").fails(2, "hostler backup create web");
    assert!(!folder.path().join("web").exists());
    backup("./web").ok();
}
