//! What an earlier release stored must go on opening.

use hostler_model::jobs::Work;
use hostler_model::kinds::Kind;
use hostler_scheduler::store::{Snapshot, StoreError};
use hostler_scheduler::{Cluster, sealed};

use crate::harness::{assignment_of, request_id};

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
    let assignment = assignment_of(&cluster, cluster.nodes().next().unwrap());
    let vm = &assignment.vms[0];
    assert_eq!((vm.name.as_str(), vm.machine.as_str(), vm.disks.len()), ("wiki", "pc-q35-7.2", 3));
    assert_eq!(vm.nics[0].addresses[0].to_string(), "192.168.0.1");
    assert!(assignment.volumes.iter().all(|volume| volume.made && !volume.erase));
    assert!(cluster.request(&request_id("big")).unwrap().waiting.is_some());
    assert_eq!((cluster.of_kind(Kind::Network).count(), cluster.tokens().count()), (4, 1));
    assert_eq!(
        load(&RECORDS.replace("\"created_at\"", "\"later\":1,\"created_at\"")).unwrap(),
        Some(cluster)
    );
}

#[test]
fn format_2_opens_whole() {
    // A repository, a policy, a backup that is under way, and a volume in the trash. Never edit it.
    let cluster = load(include_str!("../fixtures/records-v2.jsonl")).unwrap().unwrap();
    let assignment =
        assignment_of(&cluster, cluster.nodes().find(|node| node.name.as_str() == "hv1").unwrap());
    let ([job], [trashed]) = (&assignment.jobs[..], &assignment.trash[..]) else { panic!("{assignment:?}") };
    assert!(matches!(&job.work, Work::BackUp(backup) if backup.name.as_str() == "web"));
    assert_eq!(job.repository.restic_id.as_deref(), Some("known"));
    assert_eq!((trashed.volume.name.as_str(), trashed.volume.erase), ("old-disk0", false));
    let (policy, state) = cluster.of_kind(Kind::BackupPolicy).next().unwrap().policy().unwrap();
    assert_eq!((policy.keep.unwrap().daily, state.next_run), (7, Some(90_000)));
}

#[test]
fn format_3_opens_whole() {
    // A project with a VM that has been made smaller, and its user with an API token. Never edit it.
    let cluster = load(include_str!("../fixtures/records-v3.jsonl")).unwrap().unwrap();
    let dev = "dev".parse().unwrap();
    let [own, other] = [&dev, &Default::default()]
        .map(|project| cluster.find(project, Kind::Vm, &"web".parse().unwrap()).unwrap());
    assert!(own.id != other.id && *own.project() == dev && other.project().is_default());
    assert_eq!(Vec::from_iter(cluster.charged(&dev).amounts().into_values()), [1, 1, 2 << 30, 1 << 30, 1]);
    assert_eq!(Vec::from_iter(cluster.project(&dev).quota.0.values().copied()), [5, 8 << 30]);
    let (user, token) = cluster.api_tokens().next().unwrap();
    assert_eq!((user.project.as_ref(), token.description.as_str()), (Some(&dev), "CI"));
}

#[test]
fn an_encrypted_backup_of_format_1_opens_with_its_password_only() {
    // Never edit it.
    let file = include_bytes!("../fixtures/sealed-v1");
    assert_eq!(sealed::open(file, "sesame").unwrap(), b"a backup");
    assert_eq!(sealed::open(file, "sesamo"), None);
}

#[test]
fn a_record_that_cannot_be_read_is_never_skipped() {
    assert!(matches!(load(&RECORDS.replace("\"creation\"", "\"damaged\"")), Err(StoreError::Damaged(_))));
}
