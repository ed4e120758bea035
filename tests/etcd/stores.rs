//! One suite for both stores, and what only etcd has.

use std::collections::BTreeMap;
use std::process::Command;

use base64::prelude::*;
use hostler_scheduler::EtcdConfig;
use hostler_scheduler::store::{self, Batch, Sqlite, Store, StoreError, Term};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::support::{run, until, until_some};
use crate::{freeze, signal};

type Records = BTreeMap<String, String>;

/// Opens the same store anew each time.
type Open<'a> = &'a dyn Fn() -> Box<dyn Store>;

fn batch(base: u64, writes: &[(&str, Option<&str>)]) -> Batch {
    let writes = writes.iter().map(|(key, value)| (key.to_string(), value.map(String::from))).collect();
    Batch { base, revision: base + 1, writes }
}

fn contents(store: &mut dyn Store) -> (u64, Records) {
    let snapshot = store.load().unwrap();
    (snapshot.revision, snapshot.records.into_iter().collect())
}

fn records(pairs: &[(&str, &str)]) -> Records {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn lead(config: &EtcdConfig) -> Term {
    let etcd = store::Etcd::new(config).unwrap();
    until_some("it leads", || etcd.campaign().ok().flatten())
}

mod suite {
    use super::*;

    pub fn what_was_committed_is_there_after_reopening(open: Open<'_>) {
        let mut store = open();
        assert_eq!(contents(&mut *store), (0, Records::new()));
        store.commit(&batch(0, &[("a", Some("1")), ("b", Some("2")), ("ü", Some(""))])).unwrap();
        store.commit(&batch(1, &[("a", None), ("b", Some("3"))])).unwrap();
        drop(store);
        let mut store = open();
        assert_eq!(contents(&mut *store), (2, records(&[("b", "3"), ("ü", "")])));
        store.commit(&batch(2, &[("b", None), ("c", Some("4")), ("d", None)])).unwrap();
        store.commit(&batch(3, &[("b", Some("5")), ("c", Some("6"))])).unwrap();
        drop(store);
        assert_eq!(contents(&mut *open()), (4, records(&[("b", "5"), ("c", "6"), ("ü", "")])));
    }

    pub fn a_batch_on_another_revision_writes_nothing(open: Open<'_>) {
        let mut store = open();
        store.load().unwrap();
        assert!(matches!(store.commit(&batch(5, &[("a", Some("1"))])), Err(StoreError::Conflict { .. })));
        assert_eq!(contents(&mut *store), (0, Records::new()));
    }

    pub fn a_batch_has_no_limit_on_its_keys_or_their_size(open: Open<'_>) {
        let mut expected: Records =
            (0..20_000).map(|number| (format!("key/{number}"), "v".repeat(500))).collect();
        expected.insert("large".to_owned(), "é".repeat(3 << 20));
        let mut store = open();
        store.load().unwrap();
        let writes = expected.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        store.commit(&Batch { base: 0, revision: 1 << 41, writes }).unwrap();
        drop(store);
        assert!(contents(&mut *open()) == (1 << 41, expected));
    }

    pub fn a_long_history_leaves_just_its_last_values(open: Open<'_>) {
        let (mut random, mut expected) = (StdRng::seed_from_u64(1), Records::new());
        for round in 0..6 {
            let mut store = open();
            assert!(contents(&mut *store) == (round * 100, expected.clone()), "after round {round}");
            for base in round * 100..(round + 1) * 100 {
                let mut write = |_| {
                    // Some keys are seldom written, so that they have to be carried along.
                    let key = format!(
                        "key/{}",
                        random.random_range(0..20).min(random.random_range(0..200))
                            * random.random_range(1..9)
                    );
                    let length =
                        if random.random_bool(0.003) { 700_000 } else { random.random_range(0..8000) };
                    (key, random.random_bool(0.8).then(|| format!("{base}{}", "x".repeat(length))))
                };
                let writes: BTreeMap<_, _> = (0..=base % 7).map(&mut write).collect();
                for (key, value) in writes.clone() {
                    match value {
                        Some(value) => expected.insert(key, value),
                        None => expected.remove(&key),
                    };
                }
                store
                    .commit(&Batch { base, revision: base + 1, writes: writes.into_iter().collect() })
                    .unwrap();
            }
        }
        assert!(contents(&mut *open()) == (600, expected));
    }
}

macro_rules! on_both {
    ($($name:ident),+) => {$(
        mod $name {
            use super::*;

            #[test]
            fn on_sqlite() {
                let folder = tempfile::tempdir().unwrap();
                suite::$name(&|| Box::new(Sqlite::open(&folder.path().join("store.db")).unwrap()));
            }

            #[test]
            fn on_etcd() {
                let etcd = Etcd::start(&[]).unwrap();
                suite::$name(&|| Box::new(lead(&patient(&etcd))));
            }
        }
    )+};
}
on_both!(
    what_was_committed_is_there_after_reopening,
    a_batch_on_another_revision_writes_nothing,
    a_batch_has_no_limit_on_its_keys_or_their_size,
    a_long_history_leaves_just_its_last_values
);

/// With a lease that no busy machine loses.
fn patient(etcd: &Etcd) -> EtcdConfig {
    EtcdConfig { lease_seconds: 600.try_into().unwrap(), ..etcd.config.clone() }
}

/// A call to etcd's JSON gateway.
fn call(etcd: &Etcd, path: &str, body: &Value) -> Value {
    let EtcdConfig { endpoints, ca, certificate, key, .. } = etcd.config.clone();
    let mut curl = Command::new("curl");
    curl.args(["-sSf", "--noproxy", "*", "-d", "@-", &format!("{}/v3/{path}", endpoints[0])]);
    curl.arg("--cacert").args(ca).arg("--cert").args(certificate).arg("--key").args(key);
    serde_json::from_str(&run(&mut curl, body.to_string().as_bytes()).ok()).unwrap()
}

fn key(name: &str) -> String {
    BASE64_STANDARD.encode(format!("/hostler/{name}"))
}

fn put(etcd: &Etcd, name: &str, value: impl AsRef<[u8]>) {
    call(etcd, "kv/put", &json!({"key": key(name), "value": BASE64_STANDARD.encode(value)}));
}

/// The head and the pages.
fn stored(etcd: &Etcd) -> Vec<Value> {
    let range = |from, to| {
        call(etcd, "kv/range", &json!({"key": key(from), "range_end": key(to)}))["kvs"].as_array().cloned()
    };
    [range("head", "i"), range("log", "m")].into_iter().flatten().flatten().collect()
}

#[test]
fn a_leader_that_has_been_replaced_writes_nothing_though_it_believes_that_it_leads() {
    let etcd = Etcd::start(&[]).unwrap();
    let mut old = lead(&patient(&etcd));
    old.load().unwrap();
    old.commit(&batch(0, &[("a", Some("1"))])).unwrap();
    assert!(store::Etcd::new(&etcd.config).unwrap().campaign().unwrap().is_none());
    call(&etcd, "kv/deleterange", &json!({"key": key("leader")}));
    let mut new = lead(&patient(&etcd));
    let (before, large) = (stored(&etcd), "x".repeat(2 << 20));
    old.lease().check().unwrap();
    for value in ["2", &large] {
        assert!(matches!(old.commit(&batch(1, &[("a", Some(value))])), Err(StoreError::Deposed)));
    }
    assert_eq!((stored(&etcd), contents(&mut new)), (before, (1, records(&[("a", "1")]))));
}

#[test]
fn a_commit_that_etcd_does_not_answer_ends_the_term_and_is_whole_or_absent() {
    let etcd = Etcd::start(&[]).unwrap();
    let mut term = lead(&etcd.config);
    term.load().unwrap();
    freeze(&etcd.process);
    let failure = term.commit(&batch(0, &[("a", Some("1")), ("b", Some("2"))])).unwrap_err();
    assert!(matches!(failure, StoreError::Unsure(_) | StoreError::Deposed), "{failure}");
    signal(&etcd.process, "-CONT");
    until("the term is over", || term.lease().check().is_err());
    let found = contents(&mut lead(&patient(&etcd)));
    assert!([(0, Records::new()), (1, records(&[("a", "1"), ("b", "2")]))].contains(&found), "{found:?}");
}

#[test]
fn the_log_stays_in_proportion_to_what_is_live() {
    let etcd = Etcd::start(&[]).unwrap();
    let (mut term, value) = (lead(&patient(&etcd)), "x".repeat(100_000));
    term.load().unwrap();
    term.commit(&batch(0, &[("first", Some("1"))])).unwrap();
    (1..200).for_each(|base| term.commit(&batch(base, &[("a", Some(&value))])).unwrap());
    assert!(stored(&etcd).len() < 20);
    assert!(contents(&mut term) == (200, records(&[("first", "1"), ("a", &value)])));
}

#[test]
fn a_follower_has_just_what_is_stored_however_far_it_lags_and_can_lead_from_there() {
    let etcd = Etcd::start(&[]).unwrap();
    let (reader, mut random) = (store::Etcd::new(&etcd.config).unwrap(), StdRng::seed_from_u64(2));
    let (mut term, mut follower) = (lead(&patient(&etcd)), store::Follower::default());
    let (mut expected, mut followed, mut reads) = (Records::new(), Records::new(), [0, 0]);
    term.load().unwrap();
    for base in 0..400 {
        let key = format!("key/{}", random.random_range(0..12));
        let value =
            random.random_bool(0.7).then(|| format!("{base}{}", "x".repeat(random.random_range(0..90_000))));
        term.commit(&batch(base, &[(&key, value.as_deref())])).unwrap();
        match value {
            Some(value) => expected.insert(key, value),
            None => expected.remove(&key),
        };
        // In each pause, the log is cleaned past what the follower has read.
        if base % 200 > 100 || random.random_bool(0.5) {
            continue;
        }
        match reader.follow(&mut follower).unwrap() {
            store::News::All(snapshot) => {
                (followed, reads[0]) = (snapshot.records.into_iter().collect(), reads[0] + 1)
            }
            store::News::Changes { writes, .. } => {
                reads[1] += 1;
                for (key, value) in writes {
                    followed.remove(&key);
                    followed.extend(value.map(|value| (key, value)));
                }
            }
            store::News::Nothing => panic!("it has missed revision {base}"),
        }
        assert!(followed == expected, "at revision {base}");
        if base % 50 == 49 || base % 50 == 0 {
            drop(term);
            term = lead(&patient(&etcd));
            term.go_on_from(std::mem::take(&mut follower));
        }
    }
    assert!(reads[0] >= 2 && reads[1] > 50, "{reads:?}");
    assert!(contents(&mut term) == (400, expected));
}

#[test]
fn a_full_etcd_fails_the_commit_and_keeps_just_what_was_acknowledged() {
    let etcd = Etcd::start(&["--quota-backend-bytes=4000000"]).unwrap();
    let (mut term, value) = (lead(&patient(&etcd)), "x".repeat(300_000));
    term.load().unwrap();
    let commit = |base| {
        term.commit(&batch(base, &[(&format!("{base}"), Some(&value))])).err().map(|error| (base, error))
    };
    let (acknowledged, error) = (0..1000).find_map(commit).unwrap();
    assert!(matches!(&error, StoreError::Io(why) if why.contains("space exceeded")), "{error}");
    let (revision, records) = contents(&mut term);
    assert_eq!((revision, records.len() as u64), (acknowledged, acknowledged));
}

#[test]
fn format_1_opens_and_a_newer_or_damaged_store_is_refused_and_left_untouched() {
    let etcd = Etcd::start(&[]).unwrap();
    // Never edit these: they are what format 1 wrote. The last page is of a batch that was not committed.
    let head = r#"{"format":1,"revision":7,"first":3,"next":6}"#;
    put(&etcd, "log/0000000000000003", b"\0\0\0\x01\0\0\0\x01a1\0\0\0\x01\0\0\0\x03bo");
    put(&etcd, "log/0000000000000004", b"ld");
    put(&etcd, "log/0000000000000005", b"\0\0\0\x01\xff\xff\xff\xffa\0\0\0\x01\0\0\0\x01c3");
    put(&etcd, "log/0000000000000006", b"\0\0\0\x01\0\0\0\x01d4");
    put(&etcd, "head", head);
    let mut term = lead(&patient(&etcd));
    assert_eq!(contents(&mut term), (7, records(&[("b", "old"), ("c", "3")])));
    for (from, to, cause) in [
        ("\"format\":1", "\"format\":99", "format 99"),
        ("\"next\":6", "\"next\":4", "cut short"),
        ("\"first\":3", "\"first\":2", "page 2 is missing"),
        ("}", "", "head cannot be read"),
    ] {
        put(&etcd, "head", head.replace(from, to));
        let before = stored(&etcd);
        let error = term.load().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(stored(&etcd) == before, "{error}");
    }
}

#[test]
fn etcd_is_not_used_without_a_client_certificate_or_under_another_authority() {
    let (etcd, other) = (Etcd::start(&[]).unwrap(), Etcd::start(&[]).unwrap());
    let own = etcd.config.clone();
    for config in [
        EtcdConfig { certificate: None, key: None, ..own.clone() },
        EtcdConfig { ca: other.config.ca.clone(), ..own },
    ] {
        assert!(matches!(store::Etcd::new(&config).unwrap().campaign(), Err(StoreError::Io(_))));
    }
    lead(&etcd.config).load().unwrap();
}
