//! Tokens and joins.

use hostler_api::wire::{ErrorCode, JoinRequest, NewToken};
use hostler_model::node::Condition;
use hostler_scheduler::{Command, Credential};

use crate::harness::{NETWORK, Rig, actions, assert_refused, join_request, vm};

#[test]
fn a_token_admits_one_node_and_may_be_repeated_by_that_node_alone() {
    let mut rig = Rig::new(0);
    let token = rig.token(&NewToken::default());
    rig.join(&token, &join_request("hv1"), "key1").unwrap();
    rig.join(&token, &join_request("hv1"), "key1").unwrap();
    assert_refused(
        rig.join(&token, &join_request("hv1"), "key2"),
        ErrorCode::Unauthenticated,
        "already been used",
    );
    assert_refused(
        rig.join(&token, &join_request("hv2"), "key1"),
        ErrorCode::Unauthenticated,
        "already been used",
    );
    assert!(matches!(rig.node("hv1").condition, Condition::NotReady(_)));
    assert_eq!(rig.node("hv1").labels["kubernetes.io/hostname"], "hv1");
}

#[test]
fn a_wrong_expired_or_revoked_token_is_refused() {
    let mut rig = Rig::new(0);
    let (expiring, revoked) =
        (rig.token(&NewToken::default()), rig.token(&NewToken { ttl_seconds: None, ..NewToken::default() }));
    let request = join_request("hv1");
    assert_refused(
        rig.join(&Credential::new(&expiring.id, "guess"), &request, "key"),
        ErrorCode::Unauthenticated,
        "wrong",
    );
    rig.now += 24 * 60 * 60;
    assert_refused(rig.join(&expiring, &request, "key"), ErrorCode::Unauthenticated, "expired");
    rig.execute(Command::RevokeToken { id: &revoked.id }).unwrap();
    assert_refused(rig.join(&revoked, &request, "key"), ErrorCode::Unauthenticated, "revoked");
}

#[test]
fn a_refused_join_takes_nothing_over_and_keeps_the_token() {
    let mut rig = Rig::new(1);
    let token = rig.token(&NewToken::default());
    let same_id = JoinRequest { id: Some(rig.node("hv1").id), ..join_request("hv2") };
    let bad_label = JoinRequest { labels: [("a b".into(), String::new())].into(), ..join_request("hv2") };
    assert_refused(rig.join(&token, &join_request("hv1"), "other"), ErrorCode::Refused, "already joined");
    assert_refused(rig.join(&token, &same_id, "other"), ErrorCode::Refused, "already has the id");
    assert_refused(rig.join(&token, &bad_label, "other"), ErrorCode::Invalid, "not a label key");
    rig.join(&token, &join_request("hv2"), "other").unwrap();
}

#[test]
fn removing_a_node_names_what_would_be_lost_and_force_loses_only_that() {
    let mut rig = Rig::new(1);
    rig.add_share();
    let web =
        vm("web", "volumes: [{size: 1g}, {name: data, type: volume/nfs, size: 1g}], nics: [{network: net}]");
    rig.apply("a", &[NETWORK, &web]).unwrap();
    rig.settle();
    let data = rig.get("volume/web-data").creation;
    assert_refused(
        rig.remove_node("hv1", false),
        ErrorCode::Refused,
        "would lose vm \"web\", volume \"web-disk0\";",
    );
    assert_eq!(actions(&rig.remove_node("hv1", true).unwrap()), "web deleted, web-disk0 deleted");

    // The reinstalled host takes its old name, and finds the shared volume as it was.
    rig.add_node(&join_request("hv1"));
    let adopted = rig.assignment("hv1").volumes;
    assert_eq!((adopted.len(), adopted[0].creation, adopted[0].made), (1, data, true));
    let outcome = rig.apply("a", &[NETWORK, &web]).unwrap();
    assert_eq!(
        actions(&outcome),
        "net unchanged, web-data unchanged, web-disk0 created, web-nic0 unchanged, web created"
    );
    assert_eq!(rig.node_of("vm/web"), Some("hv1"));
}
