//! Users, and what each role may do.

use std::collections::BTreeSet;

use hostler_api::ClientConfig;
use hostler_api::wire::Collection;
use hostler_model::kinds::Kind;
use serde_json::Value;

use crate::api::{call, status};
use crate::host::NodeFolder;
use crate::scheduler::Scheduler;
use crate::support::{Terminal, files, holds_text, run};

/// Each route with a body, the least role that it serves, and what it then answers. After `unconfined`, a role counts only
/// for a user who is not confined to a project.
const ROUTES: &[(&str, &str, &str, u16)] = &[
    ("GET /healthz", "", "anyone", 200),
    ("GET /readyz", "", "anyone", 200),
    ("GET /v1/leader", "", "anyone", 200),
    ("GET /v1/sign-in", "", "anyone", 200),
    ("POST /v1/provider-redirects", "", "anyone", 404),
    ("POST /v1/sessions", "{}", "anyone", 422),
    ("DELETE /v1/session", "", "viewer", 404),
    ("POST /v1/invitations", r#"{"user": "none"}"#, "admin", 404),
    ("GET /v1/nodes/{name}/isos/{file}/upload", "", "admin", 422),
    ("DELETE /v1/nodes/{name}/isos/{file}", "", "admin", 404),
    ("GET /v1/restore", "", "unconfined viewer", 404),
    ("GET /v1/control-plane", "", "unconfined viewer", 200),
    ("GET /v1/usage/nodes", "", "unconfined viewer", 200),
    ("GET /v1/usage/vms", "", "viewer", 200),
    ("GET /v1/snapshots", "", "viewer", 200),
    ("GET /v1/whoami", "", "viewer", 200),
    ("GET /v1/vms/{name}/usage", "", "viewer", 404),
    ("POST /v1/edit-plans", r#"{"kind": "vm", "name": "none", "patch": {}}"#, "operator", 404),
    ("GET /v1/watch", "", "viewer", 200),
    ("GET /v1/requests/{name}/file", "", "viewer", 404),
    ("GET /v1/vms/{name}/tunnel", "", "operator", 404),
    ("GET /v1/api-tokens", "", "admin", 200),
    ("POST /v1/api-tokens", r#"{"user": "none"}"#, "admin", 404),
    ("DELETE /v1/api-tokens/{id}", "", "admin", 404),
    ("POST /v1/restore", "", "admin", 404),
    ("GET /v1/backup", "", "admin", 200),
    ("GET /metrics", "", "viewer", 200),
    ("GET /v1/metrics", "", "viewer", 200),
    ("GET /v1/openapi.json", "", "viewer", 200),
    ("GET /v1/events", "", "viewer", 200),
    ("POST /v1/progress", "{}", "viewer", 200),
    ("GET /v1/vms/{name}/snapshots", "", "viewer", 404),
    ("POST /v1/requests", "{id: a, spec: []}", "operator", 200),
    ("POST /v1/plans", "{id: a, spec: []}", "operator", 200),
    ("POST /v1/losses", "", "unconfined operator", 200),
    ("POST /v1/deletions", r#"{"targets": []}"#, "operator", 200),
    ("POST /v1/migrations", r#"{"kind": "nic", "name": "a"}"#, "operator", 422),
    ("POST /v1/cancellations", r#"{"kind": "vm", "name": "none"}"#, "operator", 404),
    ("POST /v1/vms/{name}/power", r#"{"action": "stop"}"#, "console", 404),
    ("POST /v1/vms/{name}/snapshots", "{}", "operator", 404),
    ("POST /v1/vms/{name}/snapshots/{snapshot}/revert", "", "operator", 404),
    ("DELETE /v1/vms/{name}/snapshots/{snapshot}", "", "operator", 404),
    ("GET /v1/vms/{name}/console", "", "console", 404),
    ("GET /v1/vms/{name}/vnc", "", "console", 404),
    ("POST /v1/vms/{name}/exec", r#"{"command": ["true"]}"#, "operator", 404),
    ("POST /v1/vms/{name}/upgrade", "", "operator", 404),
    ("GET /v1/vms/{name}/logs", "", "console", 404),
    ("GET /v1/volumes/{name}/export", "", "operator", 404),
    ("GET /v1/volumes/{name}/import", "", "operator", 404),
    ("POST /v1/volumes/{name}/move", r#"{"local": true}"#, "operator", 404),
    ("POST /v1/adoptions", r#"{"node": "x", "domain": "x"}"#, "admin", 404),
    ("POST /v1/vms/{name}/clone", r#"{"name": "new"}"#, "operator", 404),
    ("GET /v1/trash", "", "viewer", 200),
    ("GET /v1/firewall-check?from=10.0.0.1&to=10.0.0.2&port=22", "", "viewer", 200),
    ("POST /v1/undeletions", r#"{"volume": "none"}"#, "operator", 404),
    ("GET /v1/backups", "", "viewer", 409),
    ("POST /v1/backups", r#"{"vms": []}"#, "operator", 409),
    ("DELETE /v1/backups/{id}", "", "operator", 422),
    ("POST /v1/backup-restores", r#"{"vm": "none"}"#, "operator", 409),
    ("POST /v1/verifications", "{}", "operator", 409),
    ("POST /v1/prunes", "{}", "unconfined operator", 409),
    ("GET /v1/jobs", "", "viewer", 200),
    ("DELETE /v1/jobs/{id}", "", "operator", 422),
    ("POST /v1/drains", r#"{"node": "none"}"#, "admin", 404),
    ("POST /v1/rebalances", "{}", "admin", 200),
    ("POST /v1/promotions", r#"{"nodes": ["none"]}"#, "admin", 409),
    ("POST /v1/demotions", r#"{"nodes": ["none"]}"#, "admin", 404),
    ("PATCH /v1/nodes", r#"{"selector": {}}"#, "admin", 200),
    ("DELETE /v1/nodes/{name}", "", "admin", 404),
    ("POST /v1/nodes/{name}/host", "", "admin", 404),
    ("POST /v1/users/{name}/confirm", "", "admin", 404),
    ("GET /v1/tokens", "", "admin", 200),
    ("POST /v1/tokens", "{}", "admin", 200),
    ("DELETE /v1/tokens/{id}", "", "admin", 404),
    ("GET /v1/users", "", "admin", 200),
    ("POST /v1/users", "{}", "admin", 422),
    ("DELETE /v1/users/{name}", "", "admin", 404),
];

const ROLES: [&str; 4] = ["viewer", "console", "operator", "admin"];

#[test]
fn every_route_serves_just_its_roles() {
    let (scheduler, other) = (Scheduler::start(), Scheduler::start());
    let ((node, own), (_, neighbour)) =
        (NodeFolder::joined(&scheduler, "hv1"), NodeFolder::joined(&scheduler, "hv2"));
    scheduler.terminal.apply("spec: [{type: project, name: own}, {type: project, name: other}]", &[]).ok();
    let load = |user: Terminal| ClientConfig::load(&user.config).unwrap().unwrap();
    let users = ROLES.map(|role| load(scheduler.user(role)));
    let confined = ["viewer", "console", "operator"].map(|role| load(scheduler.user_of("own", role)));
    let callers =
        [None, Some(&node), Some(&users[0]), Some(&users[2]), Some(&users[3]), Some(&scheduler.admin())];
    let statuses = |route: &str, body: &str| callers.map(|who| status(&scheduler, who, route, body));
    let lists = Collection::all().map(|kind| kind.plural()).flat_map(|plural| {
        [
            (format!("GET /v1/{plural}"), "", "viewer", 200),
            (format!("GET /v1/{plural}/{{name}}"), "", "viewer", 404),
        ]
    });
    let edits = Kind::ALL.iter().map(|kind| {
        (
            format!("PATCH /v1/{}/{{name}}", kind.plural()),
            "{}",
            if kind.is_of_cluster() { "admin" } else { "operator" },
            404,
        )
    });
    let named =
        ROUTES.iter().map(|(route, body, least, served)| ((*route).to_owned(), *body, *least, *served));
    let mut covered = BTreeSet::new();
    for (route, body, least, served) in named.chain(lists).chain(edits) {
        let path = route.replace(['{', '}'], "");
        let ask = |who: Option<&ClientConfig>, query: &str| {
            let query = if path.contains('?') { query.replace('?', "&") } else { query.to_owned() };
            status(&scheduler, who, &format!("{path}{query}"), body)
        };
        // No role has to be reached for what anyone may ask.
        let rank = ROLES.iter().position(|role| least.ends_with(role));
        let or_refused =
            |is_served: bool, refusal| if is_served || rank.is_none() { served } else { refusal };
        assert_eq!(
            [ask(None, ""), ask(Some(&node), "")],
            [or_refused(false, 401), or_refused(false, 403)],
            "{route}"
        );
        assert_eq!(ask(Some(&scheduler.admin()), ""), served, "{route}");
        for (own_rank, user) in users.iter().enumerate() {
            assert_eq!(
                ask(Some(user), ""),
                or_refused(Some(own_rank) >= rank, 403),
                "{route} as {}",
                ROLES[own_rank]
            );
        }
        for (own_rank, user) in confined.iter().enumerate() {
            let at_home = or_refused(Some(own_rank) >= rank && !least.starts_with("unconfined"), 403);
            let abroad = or_refused(false, 403);
            assert_eq!(
                ["", "?project=own", "?project=other", "?project=default", "?project=none"]
                    .map(|query| ask(Some(user), query)),
                [at_home, at_home, abroad, abroad, abroad],
                "{route} as a confined {}",
                ROLES[own_rank]
            );
        }
        covered.insert(route.split('?').next().unwrap().to_owned());
    }
    let document: Value = serde_json::from_str(&scheduler.terminal.run(&["openapi"]).ok()).unwrap();
    let paths = document["paths"].as_object().unwrap().iter();
    let documented = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(covered, documented.collect());

    let beat = format!(r#"{{"run": "{own}", "sequence": 1}}"#);
    for (method, last, served) in [
        ("GET", "assignment", 200),
        ("POST", "heartbeat", 200),
        ("GET", "status", 200),
        ("GET", "calls/1", 404),
        ("POST", "certificate", 422),
    ] {
        assert_eq!(
            statuses(&format!("{method} /v1/nodes/{own}/{last}"), &beat),
            [401, served, 403, 403, 403, 403],
            "{last}"
        );
        for stranger in [neighbour.to_string().as_str(), "hv1"] {
            assert_eq!(
                statuses(&format!("{method} /v1/nodes/{stranger}/{last}"), &beat),
                [401, 403, 403, 403, 403, 403],
                "{last}"
            );
        }
    }
    assert_eq!(
        (statuses("POST /v1/join", ""), statuses("GET /", "")),
        ([401; 6], [401, 403, 404, 404, 404, 404])
    );
    assert_eq!(call(&scheduler, Some(&other.admin()), "GET /v1/nodes", ""), None, "another cluster's admin");
}

#[test]
fn an_operator_changes_no_node_or_share_by_way_of_a_request() {
    let scheduler = Scheduler::start();
    let (operator, _) = (scheduler.user("operator"), NodeFolder::joined(&scheduler, "hv1"));
    let (share, node) = ("{type: share, name: nas, path: /nas}", "{type: node, name: hv1, labels: {a: b}}");
    scheduler.terminal.apply(&format!("{{id: site, spec: [{share}, {node}]}}"), &[]).ok();
    let before = ["shares", "nodes", "requests"].map(|kind| scheduler.terminal.list(kind));
    let taken_over = format!("{{type: share, id: {}, path: /etc}}", before[0][0]["id"]);
    for resource in
        ["{type: share, name: own, path: /etc}", &taken_over, "{type: node, name: hv1, unschedulable: true}"]
    {
        operator
            .apply(&format!("{{id: own, spec: [{{type: volume, name: a, size: 1g}}, {resource}]}}"), &[])
            .fails(1, "only an admin");
    }
    operator.apply("{id: site, spec: []}", &["--prune"]).fails(1, "only an admin");
    for target in [["share", "nas"], ["request", "site"]] {
        operator.run(&["delete", target[0], target[1]]).fails(1, "only an admin");
    }
    assert_eq!(["shares", "nodes", "requests"].map(|kind| scheduler.terminal.list(kind)), before);
    operator
        .apply(&format!("{{id: own, spec: [{share}, {{type: volume/nfs, name: a, size: 1g}}]}}"), &[])
        .ok();
}

#[test]
fn a_viewer_sees_no_secret() {
    let scheduler = Scheduler::start();
    let (viewer, token) = (scheduler.user("viewer"), scheduler.token(&[]));
    let image = format!("{{url: 'https://127.0.0.1/a?signature=hunter2', sha256: {}}}", "a".repeat(64));
    let request = |password| {
        format!(
            "spec: [{{type: vm, name: a, vcpus: 1, memory: 1g, vnc_password: {password}, cloud_init: {{user_data: hunter2}}, volumes: [{{size: 1g, image: {image}}}]}}]"
        )
    };
    scheduler.terminal.apply(&request("hunter2"), &[]).ok();
    let plan = run(&mut scheduler.terminal.command(&["plan", "-f", "-"]), request("hunter22").as_bytes());
    let mut seen = plan.stdout + &plan.stderr;
    assert!(seen.contains("vnc_password: (hidden) -> (hidden)"), "{seen}");
    for words in [
        "get vms -o json",
        "get volumes -o yaml",
        "get requests -o json",
        "describe vm a",
        "events -o json",
        "metrics",
        "snapshot list a",
    ] {
        seen += &viewer.run(&words.split(' ').collect::<Vec<_>>()).ok();
    }
    assert!(!seen.contains("hunter2"), "{seen}");
    assert!(!seen.contains(token.parse::<hostler_api::JoinToken>().unwrap().secret.expose()), "{seen}");
    viewer.run(&["console", "a"]).fails(1, "this needs the role console");
}

#[test]
fn a_user_outlasts_a_restart_and_ends_with_its_revocation_whoever_has_its_name_next() {
    let mut scheduler = Scheduler::start();
    let alice = scheduler.user("operator");
    let (old, file) = (ClientConfig::load(&alice.config).unwrap().unwrap(), alice.config.to_str().unwrap());
    assert_eq!(
        files(scheduler.folder.path())
            .iter()
            .filter(|file| holds_text(file, old.key.expose().lines().nth(2).unwrap()))
            .count(),
        1
    );
    scheduler.terminal.run(&["user", "create", "b", "--role", "viewer", "--file", file]).fails(2, "exists");
    scheduler
        .terminal
        .run(&["user", "create", "a-operator", "--role", "admin", "--file", "-"])
        .fails(1, "already");
    scheduler
        .terminal
        .run(&["user", "create", "admin", "--role", "viewer", "--file", "-"])
        .fails(2, "choose another");
    scheduler.restart();
    let status = |scheduler: &Scheduler| call(scheduler, Some(&old), "GET /v1/vms", "").unwrap().0;
    assert!(scheduler.terminal.run(&["user", "list"]).ok().contains("a-operator   operator"));
    assert!(status(&scheduler) == 200);
    scheduler.terminal.run(&["user", "revoke", "a-operator"]).ok();
    assert_eq!(status(&scheduler), 401);
    scheduler.terminal.run(&["user", "create", "a-operator", "--role", "admin", "--file", "-"]).ok();
    assert_eq!(status(&scheduler), 401);
}
