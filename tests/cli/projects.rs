//! Projects and API tokens, as their users meet them.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use serde_json::Value;

use crate::api::status_with_token;
use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::{Terminal, files, holds_text, run, until};

const WEB: &str = "{id: web, spec: [{type: vm, name: web, vcpus: 1, memory: 1g, labels: {tier: web}}]}";

fn with_dev() -> Scheduler {
    let scheduler = Scheduler::start();
    scheduler
        .terminal
        .apply("{id: dev, spec: [{type: project, name: dev, quota: {vms: 1, memory: 8g}}]}", &[])
        .ok();
    scheduler
}

#[test]
fn a_name_is_unique_within_its_project_and_commands_choose_the_project() {
    let scheduler = with_dev();
    let (admin, alice) = (&scheduler.terminal, scheduler.user_of("dev", "operator"));
    let _node = ScriptedNode::joined(&scheduler, 1);
    admin.apply(WEB, &[]).ok();
    alice.apply(&WEB.replace("1g", "2g"), &[]).ok();
    assert!(std::fs::read_to_string(&alice.config).unwrap().contains("project = \"dev\""));

    let memory = "get vms -o jsonpath={.items[*].memory}";
    assert_eq!(admin.line(memory).ok(), "1GiB\n");
    assert_eq!(admin.line(&format!("{memory} --project dev")).ok(), "2GiB\n");
    assert_eq!(admin.line(&format!("{memory} -A")).ok(), "1GiB 2GiB\n");
    assert_eq!(alice.line(&format!("{memory} -A")).ok(), "2GiB\n");
    assert_eq!(
        run(admin.command(&Vec::from_iter(memory.split(' '))).env("HOSTLER_PROJECT", "dev"), b"").ok(),
        "2GiB\n"
    );
    assert!(
        admin.line("get vm web -A").ok().lines().map(|row| &row[..7]).eq(["PROJECT", "default", "dev    "])
    );
    admin.line("get vms --project deb").fails(1, "there is no project \"deb\"");
    alice.line("get vms --project default").fails(1, "is confined to project \"dev\"");

    let inventory: Value = serde_json::from_str(&admin.line("inventory -A").ok()).unwrap();
    assert_eq!(inventory["all"]["hosts"], serde_json::json!(["web", "web.dev"]));
    assert_eq!(admin.line("stop -A -l tier=web").ok(), "vm/web stopping\nvm/web stopping\n");
    admin.line("stop -A web").fails(2, "several projects");

    let projects = alice.line("get projects").ok();
    assert!(
        projects.contains("1/1") && projects.contains("2GiB/8GiB") && !projects.contains("default"),
        "{projects}"
    );
    alice.apply(&WEB.replace("web", "more"), &[]).fails(1, "vms: used 1, asked 1, limit 1");
    let metrics = admin.line("metrics").ok();
    assert!(metrics.contains(r#"hostler_project_quota{project="dev",measure="vms"} 1"#), "{metrics}");
}

#[test]
fn a_console_user_switches_power_and_changes_nothing_else() {
    let scheduler = Scheduler::start();
    scheduler.terminal.apply(WEB, &[]).ok();
    let bob = scheduler.user("console");
    assert_eq!(bob.line("stop vm/web").ok(), "vm/web stopping\n");
    for words in ["delete vm/web", "label vm/web a=b", "snapshot create web", "exec web -- id", "tunnel web"]
    {
        bob.line(words).fails(1, "this needs the role operator");
    }
}

#[test]
fn nobody_is_confined_to_default_or_as_an_admin_and_no_variable_decides_a_user_s_reach() {
    let scheduler = with_dev();
    let create = |flags: &str| scheduler.terminal.line(&format!("user create a --file - {flags}"));
    create("--role admin --project dev").fails(2, "admin");
    create("--role operator --project default").fails(2, "default");
    let mut command = scheduler.terminal.command(&["user", "create", "a", "--role", "viewer", "--file", "-"]);
    run(command.env("HOSTLER_PROJECT", "dev"), b"").fails(2, "add `--project dev` to confine the user");
    assert!(!run(command.arg("-A"), b"").ok().contains("project"));
    create("--role viewer --project dev -A").fails(2, "cannot be used with");
}

#[test]
fn an_api_token_acts_as_its_user_until_it_expires_or_either_is_revoked() {
    let mut scheduler = with_dev();
    scheduler.user_of("dev", "viewer");
    let create = |scheduler: &Scheduler, flags: &str| {
        scheduler.terminal.line(&format!("user token create user/dev-viewer {flags}")).ok().trim().to_owned()
    };
    let (token, brief) = (create(&scheduler, "--description CI"), create(&scheduler, "--ttl 1s"));
    let secret = token.rsplit('.').next().unwrap();
    scheduler.restart();
    let statuses = |token: &str| {
        ["GET /v1/vms", "GET /v1/vms?project=default", "POST /v1/plans"]
            .map(|route| status_with_token(&scheduler, token, route))
    };
    assert_eq!(statuses(&token), [200, 403, 403]);
    for wrong in [&token[..token.len() - 1], "hostlerapi1..", "x", &scheduler.token(&[])] {
        assert_eq!(statuses(wrong), [401; 3], "{wrong}");
    }
    until("the brief one has expired", || statuses(&brief) == [401; 3]);
    let listed = scheduler.terminal.line("user token list").ok();
    assert!(listed.contains("CI") && listed.contains("Expired") && !listed.contains(secret), "{listed}");
    assert!(!files(scheduler.folder.path()).iter().any(|file| holds_text(file, secret)));

    // A token in the environment counts before the configuration's own certificate.
    assert!(
        run(scheduler.terminal.command(&["version"]).env("HOSTLER_TOKEN", &token), b"")
            .ok()
            .contains("dev-viewer (viewer in project dev)")
    );
    scheduler.terminal.run(&["user", "token", "revoke", &token]).ok();
    assert_eq!(statuses(&token), [401; 3]);

    let ci = Terminal {
        binary: scheduler.terminal.binary.clone(),
        config: scheduler.folder.path().join("ci.toml"),
    };
    create(&scheduler, &format!("--file {}", ci.config.display()));
    scheduler.terminal.apply(WEB, &["--project", "dev"]).ok();
    let mut watch = ci
        .command(&["get", "vms", "--watch", "-o", "name"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut shown = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_eq!(shown.next().unwrap().unwrap(), "vm/web");
    scheduler.terminal.line("user revoke dev-viewer").ok();
    let mut said = String::new();
    watch.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(said.contains("revoked") && watch.wait().unwrap().code() == Some(1), "{said}");
}
