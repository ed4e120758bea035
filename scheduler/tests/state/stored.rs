//! What an earlier release stored must go on opening.

use hostler_model::kinds::Kind;
use hostler_scheduler::Cluster;
use hostler_scheduler::store::{Snapshot, StoreError};

/// Format 1: a node that runs `tests/fixtures/long-form.yaml`, and a waiting request. Never edit it.
const RECORDS: &str = include_str!("../fixtures/records-v1.jsonl");

fn load(records: &str) -> Result<Option<Cluster>, StoreError> {
    let record = |line| {
        serde_json::from_str(line).map(|(key, value): (String, serde_json::Value)| (key, value.to_string()))
    };
    Cluster::load(Snapshot {
        revision: 99,
        records: records.lines().map(record).collect::<Result<_, _>>().unwrap(),
    })
}

#[test]
fn format_1_opens_whole_even_with_fields_from_a_later_release() {
    let cluster = load(RECORDS).unwrap().unwrap();
    let assignment = cluster.assignment(cluster.nodes().next().unwrap());
    let vm = &assignment.vms[0];
    assert_eq!((vm.name.as_str(), vm.machine.as_str(), vm.disks.len()), ("wiki", "pc-q35-7.2", 3));
    assert_eq!(vm.nics[0].addresses[0].to_string(), "192.168.0.1");
    assert!(assignment.volumes.iter().all(|volume| volume.made && !volume.erase));
    assert!(cluster.request(&"big".parse().unwrap()).unwrap().waiting.is_some());
    assert_eq!((cluster.of_kind(Kind::Network).count(), cluster.tokens().count()), (4, 1));
    assert_eq!(
        load(&RECORDS.replace("\"created_at\"", "\"later\":1,\"created_at\"")).unwrap(),
        Some(cluster)
    );
}

#[test]
fn a_record_that_cannot_be_read_is_never_skipped() {
    assert!(matches!(load(&RECORDS.replace("\"creation\"", "\"damaged\"")), Err(StoreError::Damaged(_))));
}
