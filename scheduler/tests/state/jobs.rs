//! Jobs in repositories: who gets them, when, and what follows from their ends.

use hostler_api::wire::{
    ApiError, BackupRestore, BackupView, ErrorCode, JobResult, JobStatus, Manifest, ManifestDisk, NewBackups,
    Outcome,
};
use hostler_model::assigned::Goal;
use hostler_model::jobs::{Job, Work};
use hostler_model::kinds::Image;
use hostler_model::value::ByteSize;
use hostler_scheduler::{Command, FoundBackup, JobCommand};

use crate::harness::{NETWORK, Rig, assert_refused, vm};

const HOUR: u64 = 60 * 60;
const PARTS: &str = "volumes: [{size: 1g}, {name: data, size: 2g}], nics: [{network: net}]";

fn pass(rig: &mut Rig, seconds: u64) {
    rig.now += seconds;
    rig.execute(Command::Jobs(JobCommand::Tend)).unwrap();
}

fn jobs(rig: &Rig, node: &str) -> Vec<Job> {
    rig.assignment(node).jobs
}

fn view(rig: &Rig) -> BackupView {
    BackupView {
        project: Default::default(),
        quiesced: false,
        id: "ab".repeat(32),
        vm: "web".parse().ok(),
        vm_id: None,
        cluster: rig.cluster.settings().id,
        repository: "vault".parse().unwrap(),
        policy: None,
        created_at: "1970-01-01T00:00:00Z".to_owned(),
        size_bytes: 0,
        read_bytes: 0,
        stored_bytes: 0,
        damaged: false,
    }
}

/// The node ends each job that it has, and fails them if there is a cause.
fn end_jobs(rig: &mut Rig, node: &str, failure: Option<&str>) {
    report_ends(rig, node, &jobs(rig, node), failure);
}

fn report_ends(rig: &mut Rig, node: &str, jobs: &[Job], failure: Option<&str>) {
    let status = |job: &Job| {
        let made = match &job.work {
            Work::Restore { disks, .. } => disks.iter().map(|(_, volume)| volume.creation).collect(),
            _ => Vec::new(),
        };
        let result = JobResult {
            restic_id: "known".to_owned(),
            backups: vec![view(rig)],
            made,
            ..JobResult::default()
        };
        failure.map_or(JobStatus::Succeeded(Box::new(result)), |why| JobStatus::Failed(why.to_owned()))
    };
    let mut report = rig.obedient_report(node);
    report.jobs = jobs.iter().map(|job| (job.id, status(job))).collect();
    rig.report(node, &report);
}

fn add_vault(rig: &mut Rig) {
    rig.apply("vault", &["{type: repository, name: vault, path: /mnt/backups, password: sesame}"]).unwrap();
    pass(rig, 0);
    for node in rig.cluster.nodes().map(|node| node.name.to_string()).collect::<Vec<_>>() {
        end_jobs(rig, &node, None);
    }
}

/// Two nodes, an open repository, and these VMs on `hv1`.
fn with_vms(vms: &[&str]) -> Rig {
    let mut rig = Rig::new(2);
    add_vault(&mut rig);
    rig.fill_hv1("site", "", &[&[NETWORK], vms].concat());
    rig
}

fn back_up(rig: &mut Rig, vms: &[&str]) -> Result<Outcome, ApiError> {
    let order = NewBackups { vms: vms.iter().map(|vm| vm.parse().unwrap()).collect(), repository: None };
    rig.execute(Command::Jobs(JobCommand::BackUp(&order)))
}

fn add_policy(rig: &mut Rig, extra: &str) {
    let policy =
        format!("{{type: backup_policy, name: nightly, repository: vault, schedule: '0 2 * * *', {extra}}}");
    rig.apply("policy", &[&policy]).unwrap();
    pass(rig, 0);
}

fn backed_up(rig: &Rig, node: &str) -> Vec<String> {
    let name =
        |job: Job| if let Work::BackUp(backup) = job.work { Some(backup.name.to_string()) } else { None };
    jobs(rig, node).into_iter().filter_map(name).collect()
}

#[test]
fn a_repositorys_password_goes_only_to_a_node_with_work_in_it() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let knows = |rig: &Rig| {
        ["hv1", "hv2"].map(|node| serde_json::to_string(&rig.assignment(node)).unwrap().contains("sesame"))
    };
    assert_eq!(knows(&rig), [false, false]);
    back_up(&mut rig, &["web"]).unwrap();
    assert_eq!(knows(&rig), [true, false]);
    end_jobs(&mut rig, "hv1", None);
    assert_eq!(knows(&rig), [false, false]);
    assert!(rig.woken.contains(&rig.node("hv1").id));
}

#[test]
fn a_repository_that_was_opened_once_is_never_initialised_again() {
    let mut rig = with_vms(&[]);
    rig.apply("vault", &["{type: repository, name: vault, path: /mnt/backups, password: other}"]).unwrap();
    pass(&mut rig, 0);
    let job = [jobs(&rig, "hv1"), jobs(&rig, "hv2")].concat().pop().unwrap();
    assert_eq!((job.work, job.repository.restic_id.as_deref()), (Work::Open, Some("known")));
}

#[test]
fn a_node_does_two_backups_at_once() {
    let mut rig = with_vms(&[&vm("web", "count: 3")]);
    back_up(&mut rig, &["web-1", "web-2", "web-3"]).unwrap();
    assert_eq!(jobs(&rig, "hv1").len(), 2);
    end_jobs(&mut rig, "hv1", None);
    assert_eq!(jobs(&rig, "hv1").len(), 1);
}

#[test]
fn a_drain_cancels_a_backup_which_the_vms_new_node_then_does() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let job = back_up(&mut rig, &["web"]).unwrap().jobs[0];
    rig.drain("hv1", false);
    assert!(jobs(&rig, "hv1").is_empty());
    rig.settle();
    pass(&mut rig, 1);
    assert_eq!(jobs(&rig, "hv2")[0].id, job);
}

#[test]
fn a_policy_backs_up_what_it_selects_and_catches_up_once() {
    let mut rig = with_vms(&[&vm("db", "labels: {tier: db}"), &vm("web", "")]);
    add_policy(&mut rig, "selector: {tier: db}");
    pass(&mut rig, HOUR);
    assert!(backed_up(&rig, "hv1").is_empty());
    pass(&mut rig, 10 * 24 * HOUR);
    assert_eq!(backed_up(&rig, "hv1"), ["db"]);
    end_jobs(&mut rig, "hv1", None);
    pass(&mut rig, 1);
    assert_eq!(rig.cluster.jobs().count(), 0);
}

#[test]
fn keep_is_applied_only_after_a_backup_has_succeeded() {
    let mut rig = with_vms(&[&vm("web", "")]);
    add_policy(&mut rig, "selector: {}, keep: {last: 1}");
    pass(&mut rig, 2 * HOUR);
    end_jobs(&mut rig, "hv1", Some("it is full"));
    pass(&mut rig, 1);
    assert_eq!(rig.cluster.given_jobs().count(), 0);
    pass(&mut rig, 60);
    assert_eq!(backed_up(&rig, "hv1"), ["web"]);
    end_jobs(&mut rig, "hv1", None);
    pass(&mut rig, 1);
    assert_eq!(Vec::from_iter(rig.cluster.given_jobs().map(|job| job.action())), ["retain"]);
}

#[test]
fn a_backup_holds_no_annotation_of_another_tool() {
    let mut rig = with_vms(&[&vm(
        "web",
        "annotations: {example.org/token: hush, nodeSelector: {kubernetes.io/os: linux}}",
    )]);
    let request = found(&mut rig).manifest.request.to_string();
    assert!(request.contains("nodeSelector"), "{request}");
    assert!(!request.contains("hush"), "{request}");
}

/// Backs up `web`, and returns what its node would find in the repository.
fn found(rig: &mut Rig) -> FoundBackup {
    back_up(rig, &["web"]).unwrap();
    let Work::BackUp(backup) = jobs(rig, "hv1").remove(0).work else { panic!("it is no backup") };
    end_jobs(rig, "hv1", None);
    let disk = |volume: &hostler_scheduler::records::Resource| ManifestDisk {
        firmware: Vec::new(),
        volume: volume.name.clone(),
        folder: String::new(),
        size: volume.volume().unwrap().size,
    };
    let disks = rig.cluster.volumes_of(rig.get("vm/web")).map(disk).collect();
    let manifest = Manifest {
        format: 1,
        request: serde_json::from_str(backup.request.expose()).unwrap(),
        disks,
        inheritance: None,
    };
    FoundBackup { repository: rig.get("repository/vault").id, view: view(rig), manifest }
}

/// `options` are further fields of the order, in JSON.
fn restore(rig: &mut Rig, found: &FoundBackup, options: &str) -> Result<Outcome, ApiError> {
    let order: BackupRestore = serde_json::from_str(&format!(r#"{{"vm": "web"{options}}}"#)).unwrap();
    rig.execute(Command::Jobs(JobCommand::Restore { order: &order, found }))
}

const AGREED: &str = r#", "erase": "yes""#;

#[test]
fn in_place_the_old_disks_go_to_the_trash_only_once_the_new_ones_are_complete() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let found = found(&mut rig);
    rig.apply(
        "site",
        &[NETWORK, &vm("web", &format!("{}, memory: 2g, status: poweroff", PARTS.replace("2g", "3g")))],
    )
    .unwrap();
    let old = rig.get("volume/web-data").clone();
    assert_refused(restore(&mut rig, &found, ""), ErrorCode::NeedsConsent, "volume \"web-data\" has gained");
    restore(&mut rig, &found, AGREED).unwrap();
    assert_eq!(*rig.get("volume/web-data"), old);
    assert_refused(rig.migrate("web", None), ErrorCode::Refused, "being restored");

    end_jobs(&mut rig, "hv1", None);
    let (web, new) = (rig.get("vm/web"), rig.get("volume/web-data"));
    assert_eq!((new.id, new.volume().unwrap().size), (old.id, ByteSize::gib(2)));
    assert!(rig.cluster.trashed(old.creation).is_some_and(|trashed| !trashed.is_erasing));
    assert_eq!((web.goal(), web.needs().memory), (Some(Goal::Run), ByteSize::gib(1)));
}

#[test]
fn a_restore_in_place_that_fails_erases_only_its_own_files() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let found = found(&mut rig);
    let before = rig.assignment("hv1");
    restore(&mut rig, &found, AGREED).unwrap();
    end_jobs(&mut rig, "hv1", Some("a block is damaged"));
    let after = rig.assignment("hv1");
    assert_eq!((&after.vms, &after.volumes), (&before.vms, &before.volumes));
    assert_eq!(after.trash.len(), 2);
    assert!(
        after.trash.iter().all(|new| before.volumes.iter().all(|old| old.creation != new.volume.creation))
    );
}

#[test]
fn a_protected_volume_is_not_restored_in_place() {
    let mut rig = with_vms(&[&vm("web", "volumes: [{size: 1g, protect: true}]")]);
    let found = found(&mut rig);
    assert_refused(restore(&mut rig, &found, AGREED), ErrorCode::Refused, "protected");
}

#[test]
fn a_vm_that_an_unheard_node_may_have_is_restored_in_place_only_once_it_has_run() {
    let mut rig = Rig::new(2);
    rig.add_share();
    add_vault(&mut rig);
    rig.fill_hv1("site", "", &[&vm("web", "volumes: [{type: volume/nfs, size: 1g}]")]);
    let found = found(&mut rig);
    let (file, without_hv2) = (crate::restore::back_up(&rig), crate::restore::heard(&rig, &["hv1"]));
    rig.restore(&file);
    rig.execute(Command::Settle(&without_hv2)).unwrap();
    assert_refused(restore(&mut rig, &found, AGREED), ErrorCode::Refused, "has not run since the restore");
    rig.obey("hv1");
    restore(&mut rig, &found, AGREED).unwrap();
}

#[test]
fn a_new_vm_has_new_addresses_and_is_not_pinned_to_the_node_that_was_chosen() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let found = found(&mut rig);
    restore(&mut rig, &found, r#", "as": "copy", "node": "hv1""#).unwrap();
    let [old, new] = ["nic/web-nic0", "nic/copy-nic0"].map(|nic| rig.get(nic).lease().unwrap());
    assert_ne!(old.mac, new.mac);
    assert_ne!(old.addresses, new.addresses);
    assert!(matches!(rig.get("volume/copy-data").volume().unwrap().image, Some(Image::Backup(_))));
    assert_eq!(jobs(&rig, "hv1").len(), 2);
    rig.settle();
    assert!(jobs(&rig, "hv1").is_empty());
    rig.migrate("copy", Some("hv2")).unwrap();
}

#[test]
fn an_empty_cluster_makes_the_vm_again_with_its_network_and_its_addresses() {
    let mut old = with_vms(&[&vm("web", PARTS)]);
    let mut found = found(&mut old);
    let mut new = Rig::new(1);
    add_vault(&mut new);
    found.repository = new.get("repository/vault").id;
    restore(&mut new, &found, "").unwrap();
    new.settle();
    assert_eq!(new.get("nic/web-nic0").lease(), old.get("nic/web-nic0").lease());
    assert_eq!(new.get("vm/web").vm(), old.get("vm/web").vm());
    new.apply("site", &[NETWORK, &vm("web", PARTS)]).unwrap();
    assert_eq!(new.get("nic/web-nic0").lease(), old.get("nic/web-nic0").lease());
}

#[test]
fn a_deleted_vm_whose_volumes_were_kept_does_not_start_before_they_are_replaced() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let found = found(&mut rig);
    rig.delete(&["vm/web"]).unwrap();
    rig.settle();
    assert_refused(restore(&mut rig, &found, ""), ErrorCode::NeedsConsent, "has gained");
    restore(&mut rig, &found, AGREED).unwrap();
    assert_eq!(rig.get("vm/web").goal(), Some(Goal::Stop));
    end_jobs(&mut rig, "hv1", None);
    assert_eq!(rig.get("vm/web").goal(), Some(Goal::Run));
}

#[test]
fn a_deleted_vm_with_only_its_second_volume_left_gets_its_disks_in_their_order() {
    let mut rig = with_vms(&[&vm("web", &format!("{PARTS}, status: running"))]);
    let found = found(&mut rig);
    rig.delete(&["vm/web", "volume/web-disk0"]).unwrap();
    rig.settle();
    restore(&mut rig, &found, AGREED).unwrap();
    end_jobs(&mut rig, "hv1", None);
    let web = rig.get("vm/web");
    assert_eq!(
        Vec::from_iter(rig.cluster.volumes_of(web).map(|disk| disk.name.as_str())),
        ["web-disk0", "web-data"]
    );
    assert!(web.vm().unwrap().is_kept_running);
}

#[test]
fn the_end_of_a_restore_that_was_taken_back_replaces_no_disk() {
    let mut rig = with_vms(&[&vm("web", PARTS)]);
    let found = found(&mut rig);
    let old = rig.get("volume/web-data").creation;
    restore(&mut rig, &found, AGREED).unwrap();
    let first_try = jobs(&rig, "hv1");
    rig.execute(Command::Silent { node: rig.node("hv1").id }).unwrap();
    rig.obey("hv1");
    pass(&mut rig, 1);
    assert_eq!(jobs(&rig, "hv1")[0].id, first_try[0].id);

    report_ends(&mut rig, "hv1", &first_try, None);
    assert_eq!(rig.get("volume/web-data").creation, old);
    end_jobs(&mut rig, "hv1", None);
    assert_ne!(rig.get("volume/web-data").creation, old);
}

#[test]
fn a_path_that_one_node_has_refused_is_not_made_a_repository_by_another() {
    let mut rig = Rig::new(2);
    rig.apply("vault", &["{type: repository, name: vault, path: /mnt/backups, password: wrong}"]).unwrap();
    pass(&mut rig, 0);
    let first = if jobs(&rig, "hv1").is_empty() { "hv2" } else { "hv1" };
    end_jobs(&mut rig, first, Some("the password is wrong"));
    pass(&mut rig, 60);
    assert_eq!(jobs(&rig, first)[0].work, Work::Open);
}

#[test]
fn the_schedulers_backup_never_has_a_password_that_nodes_are_given() {
    let mut rig = with_vms(&[]);
    let policy = "{type: backup_policy, name: all, repository: vault, selector: {}, schedule: '@daily', cluster_password: sesame}";
    assert_refused(rig.apply("policy", &[policy]), ErrorCode::Invalid, "must differ");
    add_policy(&mut rig, "selector: {}, cluster_password: apart");
    let vault = "{type: repository, name: vault, path: /mnt/backups, password: apart}";
    assert_refused(rig.apply("vault", &[vault]), ErrorCode::Invalid, "must differ");
}
