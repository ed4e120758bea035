//! Who is served, and who is not.

use std::sync::Arc;

use hostler_api::tls::{self, Fingerprint};
use hostler_api::{ClientConfig, JoinToken};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::api::call;
use crate::host::NodeFolder;
use crate::scheduler::Scheduler;
use crate::support::{files, holds_text, until};

#[test]
fn a_node_joins_with_its_labels_and_taints_and_keeps_its_key() {
    let (scheduler, host) = (Scheduler::start(), NodeFolder::new());
    let token = scheduler.token(&[]);
    let id = "0B6F3C1E-52A4-4D0C-9A55-7E1D2F8C4B90";
    host.join(
        &token,
        "hv1",
        &["--label", "disk=ssd", "--taint", "gpu=true:NoSchedule", "--node-id", id, "--uplink", "lo"],
    )
    .ok();
    assert!(host.join(&token, "hv1", &[]).ok().contains("already joined"));
    let node = scheduler.terminal.get("node", id);
    let seen =
        [&node["name"], &node["phase"], &node["labels"]["disk"], &node["taints"][0]["key"], &node["uplink"]];
    assert_eq!(seen, ["hv1", "NotReady", "ssd", "gpu", "lo"]);

    let key = ClientConfig::load(&host.0.path().join("agent/identity.toml")).unwrap().unwrap().key;
    let secret = token.parse::<JoinToken>().unwrap().secret;
    for text in [key.expose().lines().nth(2).unwrap(), secret.expose()] {
        assert!(files(scheduler.folder.path()).iter().all(|file| !holds_text(file, text)));
    }
    assert!(!scheduler.terminal.run(&["token", "list", "-o", "json"]).ok().contains(secret.expose()));
}

#[test]
fn a_used_expired_revoked_or_wrong_token_is_refused() {
    let scheduler = Scheduler::start();
    let (used, expired, revoked) =
        (scheduler.token(&[]), scheduler.token(&["--ttl", "1s"]), scheduler.token(&[]));
    NodeFolder::new().join(&used, "first", &[]).ok();
    scheduler.terminal.run(&["token", "revoke", &revoked.parse::<JoinToken>().unwrap().id]).ok();
    let good = scheduler.token(&[]);
    let wrong = good.replace(good.parse::<JoinToken>().unwrap().secret.expose(), &"0".repeat(32));
    until("the token expires", || scheduler.terminal.run(&["token", "list"]).ok().contains("Expired"));

    let host = NodeFolder::new();
    for (token, cause) in
        [(used, "already been used"), (expired, "expired"), (revoked, "revoked"), (wrong, "wrong")]
    {
        host.join(&token, "second", &[]).fails(1, cause);
    }
    host.join("hostler1.nonsense", "second", &[]).fails(2, "not a join token");
    assert_eq!(scheduler.terminal.list("nodes").len(), 1);
    host.join(&good, "second", &[]).ok();
}

#[test]
fn the_secret_is_never_sent_to_a_server_with_another_ca() {
    let (ours, other) = (Scheduler::start(), Scheduler::start());
    let token: JoinToken = ours.token(&[]).parse().unwrap();
    let misdirected = JoinToken { servers: other.admin().servers, ..token.clone() };
    let mistrusting = JoinToken { ca: Fingerprint::of(b"another"), ..token.clone() };
    for token in [misdirected, mistrusting] {
        NodeFolder::new()
            .join(token.encode().expose(), "hv1", &[])
            .fails(1, "its CA has another fingerprint");
    }
    assert!(
        !holds_text(&other.folder.path().join("log"), "refused a join"),
        "the other server got a request"
    );
    NodeFolder::new().join(token.encode().expose(), "hv1", &[]).ok();
}

#[test]
fn the_api_checks_everything_again() {
    let scheduler = Scheduler::start();
    let post = |body: &str| call(&scheduler, Some(&scheduler.admin()), "POST /v1/requests", body).unwrap();
    let (status, problem) = post("spec:\n- {type: volume, name: a, size: 10}");
    assert_eq!(
        (status, &problem["problems"][0]["at"]["line"], &problem["code"]),
        (422, &2.into(), &"invalid".into())
    );
    assert_eq!(
        post(r#"{"spec": [{"type": "volume", "name": "a", "size": "1g", "image": "/etc/shadow"}]}"#).0,
        422
    );
    assert_eq!(
        post(r#"{"spec": [{"type": "nic", "name": "a", "network": "none"}]}"#).1["problems"][0]["at"]["column"],
        51
    );
    assert_eq!(post(&" ".repeat((4 << 20) + 1)).0, 413);
    assert!(scheduler.terminal.list("requests").is_empty());
}

#[test]
fn a_reinstalled_host_is_told_the_remedy_and_its_old_certificate_then_counts_for_nothing() {
    let scheduler = Scheduler::start();
    let ((old, id), host) = (NodeFolder::joined(&scheduler, "hv1"), NodeFolder::new());
    let file = host.0.path().join("token");
    std::fs::write(&file, format!("\u{feff}{}\r\n", scheduler.token(&[]))).unwrap();
    let join =
        || host.join(&format!("--token-file={}", file.display()), "hv1", &["--node-id", &id.to_string()]);
    join().fails(1, "run `hostler node remove` first");
    scheduler.terminal.run(&["node", "remove", "hv1"]).ok();
    join().ok();
    assert_eq!(call(&scheduler, Some(&old), &format!("GET /v1/nodes/{id}/assignment"), "").unwrap().0, 401);
}

#[test]
fn an_expired_certificate_can_only_renew_itself_and_only_while_its_node_is_a_member() {
    let scheduler = Scheduler::with_settings("certificate_lifetime_seconds = 8");
    let (node, id) = NodeFolder::joined(&scheduler, "hv1");
    let status = |route: &str, body: &str| call(&scheduler, Some(&node), route, body).unwrap();
    // By then the scheduler's first certificate has run out too.
    until("it has expired", || status(&format!("GET /v1/nodes/{id}/assignment"), "").1["code"] == "expired");
    let renew = |key| {
        let body = serde_json::json!({"signing_request": tls::signing_request(key).unwrap()});
        status(&format!("POST /v1/nodes/{id}/certificate"), &body.to_string()).0
    };
    let another_key = tls::generate_key().unwrap();
    assert_eq!((renew(&another_key), renew(&node.key)), (403, 200));
    scheduler.terminal.run(&["node", "remove", "hv1"]).ok();
    assert_eq!(renew(&node.key), 401);
}

#[test]
fn two_nodes_talk_only_if_each_has_been_given_the_others_key() {
    let scheduler = Scheduler::start();
    let [a, b, stranger] = ["a", "b", "c"].map(|name| {
        let host = NodeFolder::new();
        host.join(&scheduler.token(&[]), name, &[]).ok();
        ClientConfig::load(&host.0.path().join("agent/identity.toml")).unwrap().unwrap()
    });
    let key = |node: &ClientConfig| tls::Identity::from_pem(&node.certificate).unwrap().key;
    // The client means to reach `b`, and the server expects `a`.
    let shake_hands = |client: &ClientConfig, server: &ClientConfig| {
        let connector = TlsConnector::from(Arc::new(
            tls::peer::client_config(&client.certificate, &client.key, key(&b)).unwrap(),
        ));
        let acceptor = TlsAcceptor::from(Arc::new(
            tls::peer::server_config(&server.certificate, &server.key, vec![key(&a)]).unwrap(),
        ));
        let (near, far) = tokio::io::duplex(1 << 16);
        let both = async {
            tokio::join!(connector.connect(tls::SERVER_NAME.try_into().unwrap(), near), acceptor.accept(far))
        };
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(both).1.is_ok()
    };
    assert_eq!(
        [shake_hands(&a, &b), shake_hands(&stranger, &b), shake_hands(&a, &stranger)],
        [true, false, false]
    );
}
