//! A cluster with a store in memory, and nodes that do as they are told.

use std::collections::{BTreeMap, BTreeSet};

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{
    ApiError, ApplyOptions, Deletion, DrainRequest, Erasure, ErrorCode, JoinRequest, Migration, MoveStatus,
    NewToken, NodeEdit, Outcome, Plan, PlanOptions, Report, Role, State, Status, Target, TaskEnd,
};
use hostler_model::assigned::{Assignment, DiskDuty, Duty, Goal, ShareDuty};
use hostler_model::capability::Capabilities;
use hostler_model::node::{Capacity, Facts};
use hostler_model::request::RequestFile;
use hostler_model::value::{ByteSize, Id, ProjectName, Reference, Secret, parse_label};
use hostler_scheduler::records::{Node, RequestId, Resource, Settings, User};
use hostler_scheduler::store::Snapshot;
use hostler_scheduler::{Caller, Cluster, Command, Context, Credential};
use rand::SeedableRng;
use rand::rngs::StdRng;

pub struct Rig {
    pub cluster: Cluster,
    pub now: u64,
    /// The nodes that the last command woke.
    pub woken: BTreeSet<Id>,
    /// How many slices of the backlog have been worked on.
    pub slices: usize,
    /// Deletions are made as with `--now`.
    pub skips_trash: bool,
    /// Obedient nodes also take, revert to and delete snapshots.
    pub ends_tasks: bool,
    /// Who gives the commands, if that is not the scheduler itself.
    caller: Option<Caller>,
    random: StdRng,
    stored: BTreeMap<String, String>,
}

pub const NETWORK: &str =
    "{type: network/vxlan, name: net, parameters: {vni: 5}, subnets: [{cidr: 10.0.0.0/24}]}";

pub fn vm(name: &str, extra: &str) -> String {
    let memory = if extra.contains("memory") { "" } else { "memory: 1g," };
    format!("{{type: vm, name: {name}, vcpus: 1, {memory} {extra}}}")
}

/// What the node reads from the scheduler's answer.
pub fn assignment_of(cluster: &Cluster, node: &Node) -> Assignment {
    serde_json::from_slice(&cluster.assignment_json(node).unwrap()).unwrap()
}

/// A request of the project `default`.
pub fn request_id(name: &str) -> RequestId {
    RequestId::new(ProjectName::DEFAULT, &name.parse().unwrap())
}

pub fn operator_of(project: &str) -> User {
    User::new(
        format!("of-{project}").parse().unwrap(),
        Role::Operator,
        project.parse().ok(),
        0..u32::MAX.into(),
    )
}

pub const HOST: &str = "kubernetes.io/hostname";

pub fn term(app: &str, key: &str) -> String {
    format!("{{labelSelector: {{matchLabels: {{app: {app}}}}}, topologyKey: {key}}}")
}

pub fn affinity(body: &str) -> String {
    format!("annotations: {{affinity: {{{body}}}}}")
}

pub fn near(app: &str, key: &str) -> String {
    affinity(&format!("vmAffinity: {{required: [{}]}}", term(app, key)))
}

pub fn apart(app: &str, key: &str) -> String {
    affinity(&format!("vmAntiAffinity: {{required: [{}]}}", term(app, key)))
}

pub fn join_request(name: &str) -> JoinRequest {
    let capacity = Capacity { cpus: 8, memory: ByteSize::gib(8), disk: ByteSize::gib(100) };
    let address = Some([10, 9, 9, name.bytes().last().unwrap()].into());
    JoinRequest {
        name: name.parse().unwrap(),
        id: None,
        signing_request: String::new(),
        labels: BTreeMap::new(),
        taints: Vec::new(),
        facts: Facts {
            capacity,
            address,
            migration_port: Some(7444),
            machine: Some("pc-q35-7.2".into()),
            images: ["a.qcow2".into()].into(),
            capabilities: Capabilities::all(),
            ..Facts::default()
        },
    }
}

#[track_caller]
pub fn assert_refused(result: Result<Outcome, ApiError>, code: ErrorCode, cause: &str) {
    let error = result.expect_err("it should be refused");
    assert!(error.code == code, "{error:?}");
    assert!(error.detail.contains(cause), "{error:?}");
}

pub fn actions(outcome: &Outcome) -> String {
    outcome
        .changes
        .iter()
        .map(|change| format!("{} {}", change.name, change.action.as_str()))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Rig {
    /// Ready nodes `hv1`…, each with 8 CPUs, 8 GiB and 100 GiB.
    pub fn new(nodes: usize) -> Self {
        let settings = Settings::new(Id::from_random(1), String::new(), Secret::new(""));
        let mut rig = Self {
            cluster: Cluster::new(settings),
            now: 1000,
            woken: BTreeSet::new(),
            slices: 0,
            skips_trash: false,
            ends_tasks: false,
            caller: None,
            random: StdRng::seed_from_u64(1),
            stored: BTreeMap::new(),
        };
        rig.commit();
        (1..=nodes).for_each(|number| rig.add_node(&join_request(&format!("hv{number}"))));
        rig
    }

    /// Likewise, with agents that report only these capabilities.
    pub fn with_capabilities(nodes: usize, capabilities: Capabilities) -> Self {
        let mut rig = Self::new(nodes);
        for number in 1..=nodes {
            rig.set_facts(&format!("hv{number}"), |facts| facts.capabilities = capabilities);
        }
        rig
    }

    /// Puts a backup in the cluster's place.
    pub fn restore(&mut self, file: &[u8]) {
        (_, self.cluster) = hostler_scheduler::backup::read(file).unwrap();
        self.cluster.begin_restore(0, self.now);
        self.stored = self.cluster.snapshot().unwrap().records.into_iter().collect();
        self.cluster = self.reloaded();
    }

    fn commit(&mut self) {
        self.cluster.follow_up();
        self.woken.clear();
        self.store_batch();
        while self.cluster.has_backlog() {
            self.cluster.search_on();
            self.slices += 1;
            self.store_batch();
        }
    }

    fn store_batch(&mut self) {
        for (key, value) in self.cluster.batch().unwrap().into_iter().flat_map(|batch| batch.writes) {
            // A standby has only the key to go by when a record is deleted.
            assert_eq!(
                hostler_scheduler::records::Key::parse(&key).map(|read| read.to_string()).as_ref(),
                Some(&key)
            );
            match value {
                Some(value) => self.stored.insert(key, value),
                None => self.stored.remove(&key),
            };
        }
        self.woken.extend(self.cluster.committed());
    }

    /// What a scheduler that started now would hold.
    pub fn reloaded(&self) -> Cluster {
        Cluster::load(Snapshot {
            revision: self.cluster.revision(),
            records: self.stored.clone().into_iter().collect(),
        })
        .unwrap()
        .unwrap()
    }

    /// Every command is also checked to leave in memory just what it stored, and a refused one to store nothing.
    pub fn execute(&mut self, command: Command<'_>) -> Result<Outcome, ApiError> {
        let context = &mut Context { now: self.now, random: &mut self.random };
        let result = match self.caller.as_ref().filter(|_| !matches!(command, Command::Report { .. })) {
            Some(caller) => self.cluster.execute_as(caller, command, context),
            None => self.cluster.execute(command, context),
        };
        assert!(result.is_ok() || self.cluster.batch().unwrap().is_none());
        self.commit();
        assert_eq!(self.cluster, self.reloaded());
        result
    }

    /// Does the work as an operator who is confined to the project.
    pub fn within<T>(&mut self, project: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        self.caller = Some(Caller::user(&operator_of(project)));
        let result = work(self);
        self.caller = None;
        result
    }

    pub fn set_project(&mut self, name: &str, fields: &str) {
        self.apply(&format!("project-{name}"), &[&format!("{{type: project, name: {name}, {fields}}}")])
            .unwrap();
    }

    pub fn token(&mut self, options: &NewToken) -> Credential {
        let (credential, _) = Credential::generate(&mut self.random);
        self.execute(Command::CreateToken { credential: &credential, options }).unwrap();
        credential
    }

    pub fn join(
        &mut self,
        credential: &Credential,
        request: &JoinRequest,
        key: &str,
    ) -> Result<Outcome, ApiError> {
        self.execute(Command::Join { credential, request, key: Fingerprint::of(key.as_bytes()) })
    }

    pub fn add_node(&mut self, request: &JoinRequest) {
        let credential = self.token(&NewToken::default());
        self.join(&credential, request, request.name.as_str()).unwrap();
        self.obey(request.name.as_str());
    }

    /// Each change is `key=value`, a taint, `key-` for a label, `cordon` or `uncordon`.
    pub fn mark(&mut self, node: &str, changes: &str) {
        let mut edit =
            NodeEdit { nodes: vec![node.parse().unwrap()], overwrite: true, ..NodeEdit::default() };
        for change in changes.split_whitespace() {
            match change {
                "cordon" | "uncordon" => edit.unschedulable = Some(change == "cordon"),
                _ if change.contains(':') => edit.taints.push(change.parse().unwrap()),
                _ if let Some(key) = change.strip_suffix('-') => edit.remove_labels.extend([key.to_owned()]),
                _ => edit.labels.extend([parse_label(change).unwrap()]),
            }
        }
        self.execute(Command::EditNodes(&edit)).unwrap();
    }

    /// Nodes `hv1`…, each with the marks given for it.
    pub fn marked(marks: &[&str]) -> Self {
        let mut rig = Self::new(marks.len());
        (1..).zip(marks).for_each(|(number, changes)| rig.mark(&format!("hv{number}"), changes));
        rig
    }

    pub fn set_facts(&mut self, node: &str, edit: impl FnOnce(&mut Facts)) {
        let mut report = self.obedient_report(node);
        edit(&mut report.facts);
        self.report(node, &report);
    }

    /// Also checks that it changes nothing, and that a scheduler that had just started would say the same.
    pub fn plan(&mut self, file: &str) -> Result<Plan, ApiError> {
        let (requests, mut fresh) = (RequestFile::parse(file.as_bytes()).unwrap().requests, self.reloaded());
        let [plan, other] = [&mut self.cluster, &mut fresh].map(|cluster| {
            cluster.plan(
                ProjectName::DEFAULT,
                &requests,
                PlanOptions::default(),
                &mut Context { now: 0, random: &mut StdRng::seed_from_u64(0) },
            )
        });
        assert_eq!((&plan, &self.cluster), (&other, &self.reloaded()));
        plan
    }

    pub fn migrate(&mut self, vm: &str, to: Option<&str>) -> Result<Outcome, ApiError> {
        let (name, to) = (vm.parse().unwrap(), to.map(|to| to.parse().unwrap()));
        self.execute(Command::Migrate(&Migration {
            kind: "vm".parse().unwrap(),
            name,
            to,
            bandwidth: None,
            dry_run: false,
        }))
    }

    pub fn drain(&mut self, node: &str, stop_unmovable: bool) -> Outcome {
        let node = node.parse().unwrap();
        self.execute(Command::Drain(&DrainRequest {
            node,
            stop_unmovable,
            allow_restart: false,
            ignore_foreign: false,
            timeout_seconds: None,
            bandwidth: None,
            dry_run: false,
        }))
        .unwrap()
    }

    /// The node reports that of each of its moves.
    pub fn say(&mut self, node: &str, status: &MoveStatus) {
        let mut report = self.obedient_report(node);
        report.moves.values_mut().for_each(|said| said.clone_from(status));
        self.report(node, &report);
    }

    /// Applies it while all nodes but `hv1` are cordoned.
    pub fn fill_hv1(&mut self, id: &str, annotations: &str, resources: &[&str]) {
        let others: Vec<_> =
            self.cluster.nodes().map(|node| node.name.to_string()).filter(|name| name != "hv1").collect();
        others.iter().for_each(|node| self.mark(node, "cordon"));
        assert_eq!(self.apply_annotated(id, annotations, resources).unwrap().waiting, Vec::<String>::new());
        others.iter().for_each(|node| self.mark(node, "uncordon"));
        self.settle();
    }

    pub fn remove_node(&mut self, name: &str, force: bool) -> Result<Outcome, ApiError> {
        self.execute(Command::RemoveNode { name: &name.parse().unwrap(), force })
    }

    pub fn apply_with(&mut self, file: &str, options: &ApplyOptions) -> Result<Outcome, ApiError> {
        let file = RequestFile::parse(file.as_bytes())
            .map_err(|problems| ApiError::with_problems(ErrorCode::Other, problems))?;
        self.execute(Command::Apply { requests: &file.requests, options })
    }

    pub fn apply(&mut self, id: &str, resources: &[&str]) -> Result<Outcome, ApiError> {
        self.apply_annotated(id, "", resources)
    }

    pub fn apply_annotated(
        &mut self,
        id: &str,
        annotations: &str,
        resources: &[&str],
    ) -> Result<Outcome, ApiError> {
        self.apply_with(
            &format!("{{id: {id}, annotations: {{{annotations}}}, spec: [{}]}}", resources.join(", ")),
            &ApplyOptions::default(),
        )
    }

    /// Each target is `kind/name`.
    pub fn delete_with(&mut self, targets: &[&str], erase: Option<&str>) -> Result<Outcome, ApiError> {
        let target = |text: &&str| match text.split_once('/').unwrap() {
            ("request", id) => Target::Request { id: id.parse().unwrap() },
            ("trash", name) => Target::Trash { name: name.parse().ok() },
            (kind, name) => Target::Resource { kind: kind.parse().unwrap(), name: name.parse().unwrap() },
        };
        self.execute(Command::Delete(&Deletion {
            targets: targets.iter().map(target).collect(),
            erase: erase.map(String::from),
            now: self.skips_trash,
        }))
    }

    pub fn delete(&mut self, targets: &[&str]) -> Result<Outcome, ApiError> {
        self.delete_with(targets, Some(Erasure::ANY))
    }

    /// A path is `KIND/NAME`, or `PROJECT:KIND/NAME`.
    pub fn find(&self, path: &str) -> Option<&Resource> {
        let (kind, name) = path.split_once('/').unwrap();
        let (project, kind) = kind.split_once(':').unwrap_or(("default", kind));
        self.cluster.find_own(&project.parse().unwrap(), kind.parse().unwrap(), &name.parse().unwrap())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> &Resource {
        self.find(path).unwrap_or_else(|| panic!("there is no {path}"))
    }

    pub fn node(&self, name: &str) -> &Node {
        self.cluster.find_node(&Reference::Name(name.parse().unwrap())).unwrap()
    }

    pub fn node_of(&self, path: &str) -> Option<&str> {
        self.get(path).node.map(|id| self.cluster.node(id).unwrap().name.as_str())
    }

    pub fn assignment(&self, node: &str) -> Assignment {
        assignment_of(&self.cluster, self.node(node))
    }

    /// The report of a node that has carried out its whole assignment.
    pub fn obedient_report(&self, node: &str) -> Report {
        let assignment = self.assignment(node);
        let mut report = Report {
            revision: assignment.revision,
            facts: Facts::clone(&self.node(node).facts),
            ..Report::default()
        };
        let mut say =
            |id, state, creation| report.statuses.insert(id, Status::new(state, String::new(), creation));
        for vm in &assignment.vms {
            let state = match vm.goal {
                Goal::Run => State::Running,
                Goal::Stop => State::Stopped,
                Goal::Delete => State::Gone,
            };
            say(vm.id, state, Some(vm.creation));
        }
        for volume in &assignment.volumes {
            let state = match (volume.erase, volume.to_trash && volume.made) {
                (false, _) => State::Ready,
                (true, false) => State::Gone,
                (true, true) => State::Trashed,
            };
            say(volume.id, state, Some(volume.creation));
        }
        let mut usable = BTreeSet::new();
        for share in &assignment.shares {
            let state = match share.duty {
                ShareDuty::RemoveFolder => State::Gone,
                ShareDuty::Use if !self.cluster.resource(share.id).unwrap().is_made() => State::Blank,
                ShareDuty::Use | ShareDuty::MakeFolder => State::Ready,
            };
            usable.extend((state == State::Ready).then_some(share.id));
            say(share.id, state, None);
        }
        report.facts.shares = usable;
        for (volume, task) in
            assignment.volumes.iter().filter(|_| self.ends_tasks).filter_map(|own| Some((own.id, own.task?)))
        {
            report.tasks.insert(volume, TaskEnd { number: task.number, failure: None, is_quiesced: false });
        }
        let trashed = assignment.trash.iter().map(|trashed| &trashed.volume);
        report.erased = trashed.filter(|volume| volume.erase).map(|volume| volume.creation).collect();
        let obey = |duty: &Duty| match duty {
            Duty::Receive { .. } => MoveStatus::Listening,
            Duty::Send { .. } => MoveStatus::HandedOver,
            Duty::Abort => MoveStatus::Aborted(String::new()),
            Duty::TakeOver => MoveStatus::Received,
            Duty::Refuse => MoveStatus::Refused,
            Duty::Leave { erase: true } | Duty::Discard => MoveStatus::Cleared,
            Duty::Yield | Duty::Leave { .. } => MoveStatus::Working(String::new()),
        };
        report.moves =
            assignment.moves.iter().map(|migration| (migration.id, obey(&migration.duty))).collect();
        report.moves.extend(assignment.disk_moves.iter().map(|own| match own.duty {
            DiskDuty::Copy => (own.id, MoveStatus::HandedOver),
            DiskDuty::Abort => (own.id, MoveStatus::Aborted("it was cancelled".to_owned())),
            DiskDuty::Clear => (own.id, MoveStatus::Cleared),
        }));
        report
    }

    pub fn report(&mut self, node: &str, report: &Report) {
        self.execute(Command::Report { node: self.node(node).id, report }).unwrap();
    }

    pub fn obey(&mut self, node: &str) {
        self.report(node, &self.obedient_report(node));
    }

    /// Lets every node obey until nothing changes.
    pub fn settle(&mut self) {
        for _ in 0..20 {
            let revision = self.cluster.revision();
            for node in self.cluster.nodes().map(|node| node.name.clone()).collect::<Vec<_>>() {
                self.obey(node.as_str());
            }
            if self.cluster.revision() == revision {
                return;
            }
        }
        panic!("the cluster does not come to rest");
    }

    pub fn add_share(&mut self) {
        self.apply("share", &["{type: share, name: nas, path: /mnt/nas}"]).unwrap();
        self.settle();
    }
}
