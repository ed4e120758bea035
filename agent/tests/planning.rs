//! The planner's rules.
#![cfg(test)]

use std::time::{Duration, Instant};

use hostler_agent::Folders;
use hostler_agent::plan::{Action, DownloadState, History, Hypervisor, Observed, Plan, Setup, Worker, plan};
use hostler_agent::stored::{Desired, Ignored};
use hostler_api::wire::{JobResult, JobStatus, State};
use hostler_drivers::Fault;
use hostler_drivers::network::{Wired, tap_name};
use hostler_drivers::vm::{Domain, Interface, Mark, Operation, Plug, RunState};
use hostler_drivers::volume::{Account, DiskSource, Stored, Survey};
use hostler_model::assigned::{Assignment, Goal, Share, ShareDuty, Task, Verb};
use hostler_model::jobs::{Job, JobRepository, Stamp, VmBackup, Work};
use hostler_model::kinds::{Download, Image, Location, Place, Repository, ShareSource};
use hostler_model::node::Virtualization;
use hostler_model::value::{ByteSize, Creation, Id, Secret};

/// One VM with a volume and a NIC, as format 1 stores it.
const STORED: &str = include_str!("fixtures/assignment-v1.json");

struct Node {
    setup: Setup,
    desired: Desired,
    observed: Observed,
    history: History,
    now: Instant,
}

impl Node {
    /// Its VM is running, and all is as assigned.
    fn at_rest() -> Self {
        let account = Account { uid: 0.into(), gid: 0.into() };
        let setup =
            Setup { folders: Folders("/state".into()), account, shutdown_timeout: Duration::from_secs(120) };
        let desired: Desired = serde_json::from_str(STORED).unwrap();
        let (assignment, vm) = (&desired.assignment, &desired.assignment.vms[0]);
        let (nic, tap) = (&vm.nics[0], tap_name(vm.nics[0].id));
        let domain = Domain {
            id: vm.id,
            mark: Some(Mark {
                cluster: assignment.cluster,
                creation: vm.creation,
                generation: vm.generation,
                epoch: vm.ownership.epoch,
                boot: 0,
                starts: 0,
            }),
            name: String::new(),
            free_ports: (0..8).collect(),
            hardware: Default::default(),
            state: RunState::Running,
            is_held: false,
            vcpus: vm.hardware.vcpus,
            memory: vm.hardware.memory,
            disks: vec![setup.local_pool().source_of(&assignment.volumes[0])],
            drives: Vec::new(),
            interfaces: vec![Interface {
                mac: nic.mac,
                tap: tap.clone(),
                alias: Plug { nic: nic.clone(), mtu: Some(1500) }.alias(),
            }],
        };
        let hypervisor = Hypervisor {
            virtualization: Ok(Virtualization::Kvm),
            domains: [(vm.id, domain)].into(),
            open_taps: [tap].into(),
            shut_down: Default::default(),
            at_quota: Default::default(),
            panics: Default::default(),
            devices: Vec::new(),
        };
        let observed = Observed {
            hypervisor: Some(Ok(hypervisor)),
            has_asked: true,
            is_stored: true,
            ..Observed::default()
        };
        let mut node = Self { setup, desired, observed, history: History::default(), now: Instant::now() };
        node.see_volume(Some(ByteSize::gib(1)));
        node.rewire();
        node
    }

    fn stopped() -> Self {
        let mut node = Self::at_rest();
        node.hypervisor().domains.clear();
        node
    }

    fn assignment(&mut self) -> &mut Assignment {
        &mut self.desired.assignment
    }

    fn hypervisor(&mut self) -> &mut Hypervisor {
        self.observed.hypervisor.as_mut().unwrap().as_mut().unwrap()
    }

    fn domain(&mut self) -> &mut Domain {
        self.hypervisor().domains.values_mut().next().unwrap()
    }

    fn see_volume(&mut self, size: Option<ByteSize>) {
        let assignment = &self.desired.assignment;
        let pool = self.setup.pool(assignment, assignment.volumes[0].location).unwrap();
        let found = (
            pool.source_of(&self.desired.assignment.volumes[0]),
            Ok(size.map(|size| Stored { size, direct_io: true, ..Stored::default() })),
        );
        self.observed.pools.insert(
            pool.key(),
            Ok(Survey::Found {
                space: Default::default(),
                disks: [found].into(),
                has_locks: true,
                room: ByteSize::gib(9),
                is_nearly_full: false,
            }),
        );
    }

    fn rewire(&mut self) {
        let wiring = self.plan().wiring.unwrap();
        let networks = wiring.networks.iter().map(|network| (network.id, Ok(()))).collect();
        let nics = wiring.ports.iter().map(|port| (port.nic.id, Ok(()))).collect();
        self.observed.wired =
            Some((wiring, Wired { firewall_fault: None, networks, nics, lingering: vec![] }));
    }

    fn plan(&self) -> Plan {
        plan(&self.setup, &self.desired, &self.observed, &self.history, self.now)
    }

    /// The first word of each step.
    fn steps(&self) -> String {
        let word = |action: &Action| {
            let text = if let Action::Operate { operation, .. } = action {
                format!("{operation:?}")
            } else {
                format!("{action:?}")
            };
            text.split(|c: char| !c.is_alphabetic()).next().unwrap().to_owned()
        };
        self.plan().steps.iter().flat_map(|step| step.action.parts()).map(word).collect::<Vec<_>>().join(" ")
    }

    /// Takes the planned steps, which all end with `result`.
    fn act(&mut self, result: Result<(), Fault>) {
        let plan = self.plan();
        self.history.note_stopping(&plan.stopping, self.now);
        for step in plan.steps {
            self.history.busy.insert(step.subject, step.action);
            self.history.ended(step.subject, result.clone(), Duration::ZERO, self.now);
        }
        self.history.busy.clear();
    }

    fn status(&self, id: Id) -> (State, String) {
        let status = self.plan().statuses.remove(&id).unwrap();
        (status.state, status.message)
    }

    fn vm_status(&self) -> (State, String) {
        self.status(self.desired.assignment.vms[0].id)
    }

    fn volume_state(&self) -> State {
        self.status(self.desired.assignment.volumes[0].id).0
    }
}

#[test]
fn a_node_at_rest_does_nothing() {
    let plan = Node::at_rest().plan();
    assert_eq!((plan.steps, plan.wake_at, plan.unreserved_use), (vec![], None, Default::default()));
    assert!(plan.statuses.values().all(|status| matches!(status.state, State::Ready | State::Running)));
}

#[test]
fn an_empty_assignment_destroys_nothing_and_keeps_the_guests_network() {
    let mut node = Node::at_rest();
    let before = node.plan().wiring;
    let empty = Assignment {
        revision: 99,
        vms: vec![],
        volumes: vec![],
        networks: vec![],
        ..node.desired.assignment.clone()
    };
    node.desired = node.desired.accepting(empty).unwrap();
    assert_eq!((node.steps().as_str(), node.plan().wiring), ("", before));
    assert_eq!(node.plan().unreserved_use.memory, ByteSize::gib(1));

    node.hypervisor().domains.clear();
    assert_eq!(node.steps(), "", "a VM that nobody claims is not started again");
}

#[test]
fn an_older_or_foreign_assignment_is_ignored() {
    let desired = Node::at_rest().desired;
    let with = |edit: fn(&mut Assignment)| {
        let mut assignment = desired.assignment.clone();
        edit(&mut assignment);
        desired.accepting(assignment).err()
    };
    assert_eq!(with(|new| new.revision -= 1), Some(Ignored::Older { offered: 11, held: 12 }));
    assert_eq!(with(|new| new.cluster = Id::from_random(7)), Some(Ignored::Foreign));
    assert_eq!(with(|new| new.node = Id::from_random(7)), Some(Ignored::Foreign));
}

#[test]
fn a_failed_listing_starts_erases_and_sweeps_nothing() {
    for (goal, erase) in [(Goal::Run, false), (Goal::Delete, true)] {
        let mut node = Node::stopped();
        (node.assignment().vms[0].goal, node.assignment().volumes[0].erase) = (goal, erase);
        node.observed.hypervisor = Some(Err(Fault::passing("libvirt is away")));
        assert_eq!((node.steps().as_str(), node.vm_status().0), ("", State::Unknown));
        assert!(node.plan().wiring.is_some_and(|wiring| wiring.held.is_none() && wiring.ports.len() == 1));
    }
}

#[test]
fn a_deletion_of_another_creation_touches_nothing() {
    let mut node = Node::at_rest();
    let vm = &mut node.assignment().vms[0];
    vm.goal = Goal::Delete;
    vm.creation = Creation(1);
    assert_eq!(node.steps(), "Forget");
    node.assignment().vms[0].goal = Goal::Run;
    assert_eq!((node.steps().as_str(), node.vm_status().0), ("", State::Failed));
}

#[test]
fn a_volume_that_existed_and_is_missing_is_failed_and_never_remade() {
    let mut node = Node::stopped();
    node.see_volume(None);
    // The scheduler has not heard yet that it was made.
    let mut lagging = node.desired.assignment.clone();
    lagging.volumes[0].made = false;
    node.desired = node.desired.accepting(lagging).unwrap();
    assert_eq!(
        (node.steps().as_str(), node.volume_state(), node.vm_status().0),
        ("", State::Failed, State::Failed)
    );
}

#[test]
fn a_vm_starts_only_after_its_volume_its_network_and_a_word_with_the_scheduler() {
    let mut node = Node::stopped();
    node.assignment().volumes[0].made = false;
    node.see_volume(None);
    node.observed.wired = None;
    node.observed.has_asked = false;
    assert_eq!(node.steps(), "Create");
    node.see_volume(Some(ByteSize::gib(1)));
    assert_eq!((node.steps().as_str(), node.plan().newly_made.len()), ("", 1));
    node.rewire();
    assert_eq!(node.steps(), "");
    node.observed.has_asked = true;
    assert_eq!(node.steps(), "Start");
}

#[test]
fn deletion_goes_domain_then_disk_and_is_reported_only_when_nothing_is_left() {
    let mut node = Node::at_rest();
    (node.assignment().vms[0].goal, node.assignment().volumes[0].erase) = (Goal::Delete, true);
    assert_eq!(node.steps(), "Destroy");
    node.hypervisor().domains.clear();
    assert_eq!(node.steps(), "Erase Forget");
    node.act(Ok(()));
    assert_eq!((node.vm_status().0, node.volume_state()), (State::Working, State::Working));
    node.see_volume(None);
    node.rewire();
    assert_eq!((node.vm_status().0, node.volume_state()), (State::Gone, State::Gone));
}

#[test]
fn poweroff_presses_the_button_until_the_deadline() {
    let mut node = Node::at_rest();
    node.assignment().vms[0].goal = Goal::Stop;
    let mut steps = Vec::new();
    for _ in 0..=120 {
        steps.push(node.steps());
        node.act(Ok(()));
        node.now += Duration::from_secs(1);
    }
    assert_eq!(steps.pop().unwrap(), "Destroy");
    steps.retain(|step| !step.is_empty());
    assert!((10..30).contains(&steps.len()), "{steps:?}");
    assert!(steps.iter().all(|step| step == "PressPower"), "{steps:?}");
}

#[test]
fn a_failing_start_backs_off_shows_its_cause_and_is_tried_at_once_when_its_spec_changes() {
    let mut node = Node::stopped();
    let mut delays = Vec::new();
    for _ in 0..5 {
        assert_eq!(node.steps(), "Start");
        node.act(Err(Fault::passing("out of memory")));
        assert_eq!((node.steps().as_str(), node.vm_status().1.as_str()), ("", "out of memory"));
        let next = node.plan().wake_at.unwrap();
        delays.push(((next - node.now).as_secs(), node.vm_status().0));
        node.now = next;
    }
    assert_eq!(
        delays,
        [
            (1, State::Working),
            (2, State::Working),
            (4, State::Working),
            (8, State::Failed),
            (8, State::Failed)
        ]
    );
    node.act(Err(Fault::passing("out of memory")));
    node.assignment().vms[0].hardware.memory = ByteSize::mib(512);
    assert_eq!((node.steps().as_str(), node.vm_status().0), ("Start", State::Working));
}

#[test]
fn a_running_guest_is_never_restarted_for_a_change() {
    let mut node = Node::at_rest();
    let vm = &mut node.assignment().vms[0];
    vm.generation = 1;
    vm.hardware.memory = ByteSize::mib(256);
    assert_eq!((node.steps().as_str(), node.plan().unreserved_use.memory), ("", ByteSize::mib(768)));
    assert!(node.vm_status().1.contains("next started"));
    node.assignment().volumes[0].size = ByteSize::gib(2);
    assert_eq!(node.steps(), "GrowDisk");
}

#[test]
fn a_nic_whose_tap_was_removed_is_plugged_in_again() {
    let mut node = Node::at_rest();
    node.hypervisor().open_taps.clear();
    let mac = node.domain().interfaces[0].mac;
    assert!(
        matches!(&node.plan().steps[0].action, Action::Operate { operation, .. } if *operation == Operation::Unplug(mac))
    );
    node.domain().interfaces.clear();
    assert_eq!(node.steps(), "Plug");
}

#[test]
fn only_a_pause_that_nobody_asked_for_is_resumed() {
    for (state, step, reported) in [
        (RunState::Paused, "", State::Paused),
        (RunState::Launching, "", State::Working),
        (RunState::Abandoned, "Destroy", State::Working),
        (RunState::PausedByDisk, "Recover", State::Paused),
        (RunState::Stalled, "Release", State::Working),
    ] {
        let mut node = Node::at_rest();
        node.domain().state = state;
        assert_eq!((node.steps().as_str(), node.vm_status().0), (step, reported));
    }
}

#[test]
fn no_volume_is_made_for_an_assignment_that_is_not_stored() {
    let mut node = Node::stopped();
    node.assignment().volumes[0].made = false;
    node.see_volume(None);
    assert_eq!(node.steps(), "Create");
    node.observed.is_stored = false;
    assert_eq!(node.steps(), "");
}

#[test]
fn a_vm_starts_on_a_full_disk_only_if_the_stored_assignment_has_it() {
    let mut node = Node::stopped();
    node.observed.is_stored = false;
    assert!(node.plan().steps.is_empty());
    node.observed.stored_vms = node.desired.own_and_expected_vms();
    assert!(matches!(node.plan().steps[0].action, Action::Start(_)));
}

#[test]
fn a_deleted_vm_is_shut_down_cleanly_while_it_has_a_disk_that_is_kept() {
    let mut node = Node::at_rest();
    node.assignment().vms[0].goal = Goal::Delete;
    assert_eq!(node.steps(), "PressPower");
    node.assignment().volumes[0].erase = true;
    node.domain().disks.push(DiskSource::File("/state/volumes/detached-but-still-open.qcow2".into()));
    assert_eq!(node.steps(), "PressPower");
}

#[test]
fn a_stored_assignment_stops_nothing_before_the_scheduler_has_been_asked() {
    let mut node = Node::at_rest();
    (node.assignment().vms[0].goal, node.observed.has_asked) = (Goal::Stop, false);
    assert_eq!(node.steps(), "");
}

#[test]
fn a_node_that_may_not_have_mounted_a_new_share_lets_the_others_offer_first() {
    let mut node = Node::at_rest();
    let (id, source) = (Id::from_random(5), ShareSource::Path("/mnt/nas".into()));
    node.assignment().shares.push(Share { id, name: "nas".parse().unwrap(), source, duty: ShareDuty::Use });
    let folder = node.setup.pool(&node.desired.assignment, Location::Share(id)).unwrap().key();
    node.observed.first_seen.insert(folder.clone(), node.now);
    node.observed.pools.insert(folder.clone(), Ok(Survey::NoFolder { is_on_a_mount: true }));
    assert_eq!(node.status(id).0, State::Blank);
    node.observed.pools.insert(folder, Ok(Survey::NoFolder { is_on_a_mount: false }));
    assert_eq!(node.status(id).0, State::Working);
    node.now = node.plan().wake_at.unwrap();
    assert_eq!(node.status(id).0, State::Blank);
}

#[test]
fn a_vm_is_not_launched_on_a_disk_that_another_still_has_open() {
    let mut node = Node::at_rest();
    let mut heir = node.desired.assignment.vms[0].clone();
    heir.id = Id::from_random(8);
    heir.nics = vec![];
    node.assignment().vms[0].disks.clear();
    node.assignment().vms.push(heir);
    let (state, message) = node.status(Id::from_random(8));
    assert!(node.steps().is_empty(), "{message}");
    assert!(state == State::Failed, "{message}");
    assert!(message.contains("vm \"web\" has the disk open"), "{message}");
}

#[test]
fn a_restart_happens_once_however_often_it_is_assigned() {
    let mut node = Node::at_rest();
    node.assignment().vms[0].boot.number = 1;
    assert_eq!(node.steps(), "PressPower");
    node.assignment().vms[0].boot.forced = 1;
    assert_eq!(node.steps(), "Destroy");
    let mut domain = node.hypervisor().domains.pop_first().unwrap().1;
    let Action::Start(started) = node.plan().steps.remove(0).action else { panic!("it is not started") };
    domain.mark = Some(started.mark());
    node.hypervisor().domains.insert(domain.id, domain);
    node.desired = node.desired.accepting(node.desired.assignment.clone()).unwrap();
    node.history = History::default();
    assert_eq!(node.steps(), "");
    node.assignment().vms[0].goal = Goal::Stop;
    assert_eq!(node.steps(), "PressPower");
}

#[test]
fn a_revert_waits_for_the_scheduler_and_the_vm_for_its_word_that_the_revert_is_over() {
    let mut node = Node::at_rest();
    node.assignment().volumes[0].task = Some(Task { number: 9, verb: Verb::Revert, tag: 5 });
    node.observed.stored_reverts = node.desired.reverts();
    node.observed.cut_off_since = Some(node.now);
    assert_eq!(node.steps(), "");
    node.observed.cut_off_since = None;
    assert_eq!(node.steps(), "Destroy");
    node.hypervisor().domains.clear();
    for _ in 0..5 {
        assert_eq!((node.steps().as_str(), node.plan().tasks.len()), ("Snapshot", 0));
        node.act(Err(Fault::passing("the second disk has failed")));
        node.now += Duration::from_secs(9);
    }
    node.act(Ok(()));
    assert_eq!((node.steps().as_str(), node.plan().tasks.len()), ("", 1));
    node.assignment().volumes[0].task = None;
    assert_eq!(
        node.steps(),
        "",
        "after a crash, the stored assignment would revert what the guest has written"
    );
    node.observed.stored_reverts.clear();
    assert_eq!(node.steps(), "Start");
}

#[test]
fn a_revert_that_is_not_stored_neither_stops_the_vm_nor_begins() {
    for mut node in [Node::at_rest(), Node::stopped()] {
        node.assignment().volumes[0].task = Some(Task { number: 9, verb: Verb::Revert, tag: 5 });
        node.observed.is_stored = false;
        assert_eq!(node.steps(), "");
    }
}

#[test]
fn a_download_for_a_shared_volume_outlasts_a_failed_poll() {
    let mut node = Node::stopped();
    let (id, source) = (Id::from_random(5), ShareSource::Path("/mnt/nas".into()));
    node.assignment().shares.push(Share { id, name: "nas".parse().unwrap(), source, duty: ShareDuty::Use });
    let download = Download { url: "https://example.org/a".into(), ..Download::upload("0".repeat(64)) };
    let volume = &mut node.assignment().volumes[0];
    volume.location = Location::Share(id);
    volume.made = false;
    volume.image = Some(Image::Url(Box::new(download.clone())));
    node.see_volume(None);
    assert!(node.plan().downloads.contains(&download));

    node.observed
        .downloads
        .insert(download.clone(), DownloadState::InProgress { received: ByteSize::mib(1), length: None });
    node.observed.cut_off_since = Some(node.now);
    assert!(node.plan().downloads.contains(&download));
    node.assignment().volumes[0].erase = true;
    assert!(node.plan().downloads.is_empty());
}

#[test]
fn a_snapshot_of_a_vm_that_a_full_disk_has_paused_is_given_up() {
    let mut node = Node::at_rest();
    node.domain().state = RunState::PausedByDisk;
    node.assignment().volumes[0].task = Some(Task { number: 9, verb: Verb::Take, tag: 5 });
    for _ in 0..60 {
        node.act(if node.steps() == "Recover" { Ok(()) } else { Err(Fault::passing("no space left")) });
        node.now += Duration::from_millis(500);
    }
    assert_eq!(node.plan().tasks.pop_first().unwrap().1.failure.as_deref(), Some("no space left"));
}

#[test]
fn a_device_for_which_the_guest_has_no_port_waits_for_a_restart() {
    let mut node = Node::at_rest();
    node.domain().interfaces.clear();
    node.domain().free_ports.clear();
    assert_eq!(node.steps(), "");
    assert!(node.vm_status().1.contains("a restart is needed"));
}

fn job(work: Work) -> Job {
    let place = Place::Folder(ShareSource::Path("/mnt/backups".to_owned()));
    let spec = Repository { place, password: Secret::new("sesame") };
    let repository =
        JobRepository { id: Id::from_random(1), name: "vault".parse().unwrap(), spec, restic_id: None };
    Job { id: Id::from_random(2), repository, bandwidth: None, work }
}

#[test]
fn a_backup_that_cannot_begin_fails_after_ten_minutes() {
    let mut node = Node::at_rest();
    let vm = node.assignment().vms[0].clone();
    let stamp = Stamp {
        project: Default::default(),
        project_of_policy: Default::default(),
        cluster: node.assignment().cluster,
        policy: None,
        assigned_at: 0,
        number: 1,
    };
    let backup = VmBackup {
        inheritance: None,
        vm: vm.id,
        name: vm.name,
        request: Secret::new("{}"),
        stamp,
        repositories: Vec::new(),
    };
    node.desired.jobs = vec![job(Work::BackUp(Box::new(backup)))];
    node.observed.pools.values_mut().for_each(|pool| *pool = Err(Fault::passing("it has not answered")));
    let status = |plan: &Plan| plan.jobs.values().next().unwrap().clone();
    let plan = node.plan();
    assert!(matches!(status(&plan), JobStatus::Working(_)));
    node.observed.blocked_jobs = plan.blocked_jobs;
    node.now += Duration::from_secs(600);
    assert!(matches!(status(&node.plan()), JobStatus::Failed(why) if why.contains("has not answered")));
}

#[test]
fn a_restore_is_done_again_if_its_worker_has_made_the_files_of_an_earlier_try() {
    let mut node = Node::at_rest();
    let mut target = node.assignment().volumes[0].clone();
    target.creation = Creation(8);
    let job = job(Work::Restore {
        project: Default::default(),
        backup: String::new(),
        disks: vec![(target.name.clone(), target)],
    });
    node.desired.jobs = vec![job.clone()];
    for (made, is_done) in [(7, false), (8, true)] {
        let result = Ok(Box::new(JobResult { made: vec![Creation(made)], ..JobResult::default() }));
        node.observed.workers.insert(job.id, Worker::Ended { result, at: node.now });
        let plan = node.plan();
        assert_eq!(matches!(plan.jobs[&job.id], JobStatus::Succeeded(_)), is_done);
        assert_eq!(plan.workers.contains_key(&job.id), is_done);
    }
}

#[test]
fn a_paused_guest_claims_the_room_of_the_trash_only_if_it_lacks_room() {
    let mut node = Node::at_rest();
    let with_trash: Desired =
        serde_json::from_str(include_str!("fixtures/assignment-v1-records.json")).unwrap();
    node.assignment().trash = with_trash.assignment.trash;
    node.domain().state = RunState::PausedByDisk;
    assert_eq!(node.plan().short_of_room, []);
    node.hypervisor().at_quota = [node.domain().id].into();
    assert_eq!(node.plan().short_of_room, [node.assignment().volumes[0].location]);
}
