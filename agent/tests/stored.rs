//! What the agent keeps of an assignment.
#![cfg(test)]

use hostler_agent::AgentError;
use hostler_agent::stored::Desired;

const STORED: &str = include_str!("fixtures/assignment-v1.json");

#[test]
fn a_stored_assignment_opens_a_damaged_one_is_none_and_a_newer_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("assignment.json");
    let load = |text: &str| std::fs::write(&path, text).map(|()| Desired::load(&path)).unwrap();
    assert_eq!(
        load(&STORED.replace("\"format\": 1,", "\"format\": 1, \"later\": [],")).unwrap(),
        Some(serde_json::from_str(STORED).unwrap())
    );
    assert_eq!(load(&STORED[..100]).unwrap(), None);
    assert!(matches!(load("{\"format\": 2}"), Err(AgentError::NewerFormat { found: 2, .. })));
}

#[test]
fn format_1_keeps_all_that_a_restore_needs() {
    // Never edit it.
    let stored = include_str!("fixtures/assignment-v1-origins.json");
    let assignment = serde_json::from_str::<Desired>(stored).unwrap().assignment;
    let origin = |id| &assignment.origins[&id];
    let (vm, volumes) = (&assignment.vms[0], &assignment.volumes);
    assert_eq!((origin(vm.id).request.as_str(), origin(vm.id).labels["tier"].as_str()), ("wiki", "web"));
    assert_eq!(origin(vm.nics[0].id).name.as_ref().unwrap().as_str(), "wiki-nic0");
    assert!(volumes.len() == 2);
    assert!(volumes.iter().all(|volume| volume.made && origin(volume.id).snapshots.is_some()));
}

#[test]
fn format_1_keeps_the_schedulers_records_and_the_trash() {
    // Never edit it.
    let stored = include_str!("fixtures/assignment-v1-records.json");
    let assignment = serde_json::from_str::<Desired>(stored).unwrap().assignment;
    let written = serde_json::from_str::<serde_json::Value>(stored).unwrap();
    assert_eq!(serde_json::to_value(&assignment.records).unwrap(), written["assignment"]["records"]);
    assert!(assignment.records.contains_key(&assignment.vms[0].id));
    assert_eq!(assignment.trash[0].volume.name.as_str(), "old-disk0");
}
