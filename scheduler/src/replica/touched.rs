//! Works out whose views an update may change, without a pass over the cluster. It may name too many, since the views
//! are compared afterwards.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hostler_api::wire::Collection;
use hostler_model::kinds::Kind;
use hostler_model::value::{Id, Name, ProjectName};

use super::{Replica, Update, is_same};
use crate::records::{Node, Record, Records, RequestId, Resource};
use crate::view::Subject;

/// `records` are as they were before the update.
struct Touched<'a> {
    records: &'a Records,
    found: HashMap<Subject, Collection>,
}

impl Replica {
    pub(super) fn touched_by(&self, update: &Update) -> HashMap<Subject, Collection> {
        let mut touched = Touched { records: &self.records, found: HashMap::default() };
        for (key, new) in &update.writes {
            let old = self.records.record(key);
            for record in old.iter().chain(new) {
                touched.by_record(record, old.as_ref(), new.as_ref());
            }
        }
        for (&node, latest) in &update.reports {
            let old = self.reports.of(node);
            if !is_same(&old.report, &latest.report) {
                touched.all_of_node(node);
            }
            if !is_same(&old.usage, &latest.usage) {
                touched.node(node);
                self.records
                    .on_node(node)
                    .filter(|own| own.kind() == Kind::Volume)
                    .for_each(|own| touched.only(own));
                touched.all_of_kind(Kind::Share);
            }
        }
        for hosts in update.second_hosts.iter().flat_map(|new| [new, &self.second_hosts]) {
            hosts.nodes().for_each(|node| touched.node(node));
        }
        let silent = |record: Option<&Record>| record.and_then(Record::node).map(Node::is_silent);
        if update
            .writes
            .iter()
            .any(|(key, new)| silent(new.as_ref()) != silent(self.records.record(key).as_ref()))
        {
            // Failover may have been paused or resumed, which every silent node and its VMs tell of.
            self.records
                .nodes()
                .filter(|node| node.is_silent())
                .for_each(|node| touched.all_of_node(node.id));
        }
        touched.found
    }
}

impl Touched<'_> {
    fn only(&mut self, resource: &Resource) {
        self.found.insert(Subject::of(resource), Collection::Resources(resource.kind()));
    }

    fn node(&mut self, id: Id) {
        self.found.insert(Subject::Node(id), Collection::Nodes);
    }

    fn request(&mut self, id: &RequestId) {
        self.found.insert(Subject::Request(id.clone()), Collection::Requests);
    }

    fn with_request(&mut self, resource: &Resource) {
        self.only(resource);
        self.request(&resource.owner);
    }

    fn all_of_kind(&mut self, kind: Kind) {
        self.records.of_kind(kind).for_each(|resource| self.with_request(resource));
    }

    fn project(&mut self, name: &ProjectName) {
        self.found.insert(Subject::Project(name.clone()), Collection::Resources(Kind::Project));
    }

    /// The node, and all that is shown by what it says.
    fn all_of_node(&mut self, id: Id) {
        let records = self.records;
        self.node(id);
        let moving = records.all(records.moves_of(id).map(|migration| migration.subject));
        let has_vm_here =
            |firewall: &&Resource| records.on_node(id).any(|vm| vm.vm().is_some() && firewall.guards(vm));
        records.of_kind(Kind::Firewall).filter(has_vm_here).for_each(|firewall| self.with_request(firewall));
        for resource in
            records.on_node(id).chain(records.networks_on_node(id)).chain(moving).chain(records.mounted())
        {
            self.with_request(resource);
        }
    }

    fn by_record(&mut self, record: &Record, old: Option<&Record>, new: Option<&Record>) {
        let records = self.records;
        match record {
            Record::Resource(resource) => {
                self.by_resource(resource, old.and_then(Record::resource), new.and_then(Record::resource))
            }
            Record::Node(node) => self.all_of_node(node.id),
            Record::Request(request) => {
                self.request(&request.id);
                self.project(&request.id.project);
                let members = records.owned_by(&request.id).flat_map(|owned| records.members(owned));
                members.for_each(|member| self.with_request(member));
            }
            Record::Move(migration) => {
                [migration.from, migration.to].into_iter().for_each(|node| self.node(node));
                records.all([migration.subject]).for_each(|subject| self.with_request(subject));
            }
            Record::Trash(trashed) => {
                self.project(trashed.volume.project());
                self.all_of_kind(Kind::Share);
            }
            Record::Job(job) => {
                records.all([job.subject()]).for_each(|subject| self.project(subject.project()))
            }
            Record::Cluster(_) => self.all_of_kind(Kind::Network),
            Record::ControlPlane(plane) => plane.members.iter().for_each(|member| self.node(member.node)),
            Record::Token(_)
            | Record::User(_)
            | Record::Event(_)
            | Record::Restore(_)
            | Record::Departed(_) => {}
        }
    }

    fn by_resource(&mut self, resource: &Resource, old: Option<&Resource>, new: Option<&Resource>) {
        let records = self.records;
        self.with_request(resource);
        self.project(resource.project());
        resource.nodes().for_each(|node| self.node(node));
        records.all(resource.spec().targets()).for_each(|target| self.with_request(target));
        // What uses it shows its name, and is not current until its node has heard of the change.
        let is_told_to_users = matches!(resource.kind(), Kind::Volume | Kind::Nic)
            || old.zip(new).is_some_and(|(old, new)| (&old.name, old.changed) != (&new.name, new.changed));
        for user in records.users_of(resource.id).take_while(|_| is_told_to_users) {
            self.with_request(user);
            records.users_of(user.id).for_each(|vm| self.with_request(vm));
        }
        match resource.kind() {
            Kind::Vm => {
                self.all_of_kind(Kind::BackupPolicy);
                records.firewalls_of(resource).for_each(|firewall| self.with_request(firewall));
            }
            Kind::Firewall => records.guarded_by(resource).for_each(|vm| self.only(vm)),
            // Its grants decide what its users see.
            Kind::Project => {
                [Kind::Network, Kind::Share, Kind::Repository]
                    .into_iter()
                    .for_each(|kind| self.all_of_kind(kind));
                records.nodes().for_each(|node| self.node(node.id));
            }
            // A VM shows how its backups to each repository stand.
            Kind::Repository if shown_of_repository(old) != shown_of_repository(new) => {
                self.all_of_kind(Kind::Vm)
            }
            Kind::BackupPolicy if old.map(Resource::spec) != new.map(Resource::spec) => {
                self.all_of_kind(Kind::Vm)
            }
            Kind::Volume
            | Kind::Nic
            | Kind::Network
            | Kind::Share
            | Kind::Repository
            | Kind::BackupPolicy => {}
        }
    }
}

fn shown_of_repository(resource: Option<&Resource>) -> Option<(&Name, &BTreeSet<String>)> {
    Some((&resource?.name, &resource?.repository()?.1.damaged))
}
