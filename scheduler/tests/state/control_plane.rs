//! Promotion and demotion, with an etcd that does whatever it is asked.

#![cfg(feature = "etcd")]

use hostler_api::wire::{ApiError, ErrorCode, MemberOrder, MemberReport, Outcome, SettingsEdit};
use hostler_model::capability::Capabilities;
use hostler_model::value::Reference;
use hostler_scheduler::control_plane::{Progress, Step, member_order, next_step, promotion_hint};
use hostler_scheduler::records::{ControlPlane, Health, Member, MemberStage};
use hostler_scheduler::{Command, Config};

use crate::harness::{Rig, assert_refused};

const UP: Health = Health { is_etcd_up: true, is_scheduler_up: true };

/// The scheduler runs on hv1.
fn cluster(nodes: usize) -> Rig {
    let mut rig = Rig::new(nodes);
    let host_addresses = Vec::from_iter(rig.node("hv1").facts.address);
    rig.execute(Command::Configure(&Config { host_addresses, ..Config::default() })).unwrap();
    rig
}

fn references(names: &str) -> Vec<Reference> {
    names.split(' ').map(|name| name.parse().unwrap()).collect()
}

impl Rig {
    fn promote(&mut self, names: &str) -> Result<Outcome, ApiError> {
        self.execute(Command::Promote { nodes: &references(names), config: &Config::default() })
    }

    fn demote(&mut self, names: &str) -> Result<Outcome, ApiError> {
        self.execute(Command::Demote(&references(names)))
    }

    fn plane(&self) -> ControlPlane {
        self.cluster.control_plane().unwrap().clone()
    }

    fn progress(&mut self, progress: Progress) {
        self.execute(Command::MemberProgress(&progress)).unwrap();
    }

    fn report_as_member(&mut self, name: &str, report: MemberReport) {
        let node = self.node(name).id;
        let tenure = report.tenure.or(self.plane().member(node).map(|member| member.tenure));
        self.execute(Command::MemberReport { node, report: &MemberReport { tenure, ..report } }).unwrap();
    }

    fn lose(&mut self, name: &str) {
        let tenure = self.plane().member(self.node(name).id).unwrap().tenure;
        self.progress(Progress::Probed { tenure, health: Health::default() });
        self.execute(Command::Silent { node: self.node(name).id }).unwrap();
    }

    /// Takes at most so many steps, and returns them.
    fn carry_on(&mut self, most: usize) -> Vec<String> {
        let mut steps = Vec::new();
        while let Some(plane) =
            self.cluster.control_plane().filter(|plane| !plane.is_settled() && steps.len() < most).cloned()
        {
            for member in plane.members.iter().filter(|member| member.stage != MemberStage::Serving) {
                self.report_as_member(member.name.as_str(), MemberReport::default());
                if member.stage > MemberStage::Prepared {
                    self.progress(Progress::Probed { tenure: member.tenure, health: UP });
                }
            }
            let plane = self.plane();
            let reached = |member: &Member, stage| Progress::Reached { tenure: member.tenure, stage };
            let (step, progress) = match next_step(&plane) {
                None => continue,
                Some(Step::Found(own)) => {
                    (format!("found {}", own.name), reached(own, MemberStage::Founding))
                }
                Some(Step::AddLearner(own)) => {
                    (format!("add {}", own.name), reached(own, MemberStage::Learner))
                }
                Some(Step::GiveVote(own)) => (format!("vote {}", own.name), reached(own, MemberStage::Voter)),
                Some(Step::Remove(own)) => {
                    (format!("remove {}", own.name), Progress::Removed { tenure: own.tenure })
                }
                Some(Step::StepDown) => (
                    "step down".to_owned(),
                    Progress::Leads(plane.staying().find(|own| own.can_lead()).unwrap().node),
                ),
                Some(Step::MoveToEtcd) => ("to etcd".to_owned(), Progress::MovedToEtcd),
                Some(Step::MoveToSqlite) => ("to SQLite".to_owned(), Progress::MovedToSqlite),
            };
            steps.push(step);
            self.progress(progress);
        }
        steps
    }

    fn vital(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .cluster
            .nodes()
            .filter(|node| self.cluster.is_vital(node))
            .map(|node| node.name.to_string())
            .collect();
        names.sort();
        names
    }
}

fn promoted(nodes: usize, names: &str) -> Rig {
    let mut rig = cluster(nodes);
    rig.promote(names).unwrap();
    rig.carry_on(usize::MAX);
    rig
}

#[test]
fn etcd_is_built_a_learner_at_a_time_before_the_store_moves_and_is_taken_down_in_reverse() {
    let mut rig = cluster(3);
    rig.mark("hv1", "node-role.kubernetes.io/control-plane:PreferNoSchedule");
    assert!(promotion_hint(&rig.cluster).unwrap().contains("`hostler node promote hv2 hv3` on hv1"));
    rig.promote("hv2 hv3").unwrap();
    assert_eq!(rig.vital(), ["hv1"]);
    assert_eq!(
        rig.carry_on(usize::MAX),
        ["found hv1", "add hv2", "vote hv2", "add hv3", "vote hv3", "to etcd"]
    );
    assert_eq!((rig.vital().len(), rig.node("hv1").taints.len(), promotion_hint(&rig.cluster)), (0, 0, None));

    let revision = rig.cluster.revision();
    rig.promote("hv1 hv2 hv3").unwrap();
    assert_eq!(rig.cluster.revision(), revision);
    assert_refused(rig.demote("hv1 hv2 hv3"), ErrorCode::Refused, "no scheduler would be left");
    rig.demote("hv1 hv3").unwrap();
    assert_eq!(rig.carry_on(usize::MAX), ["step down", "remove hv1", "remove hv3", "to SQLite"]);
}

#[test]
fn until_the_store_has_moved_no_other_scheduler_is_started_and_one_command_undoes_all() {
    for steps in 0..=5 {
        let mut rig = cluster(4);
        rig.promote("hv2 hv3").unwrap();
        rig.carry_on(steps);
        let orders = |rig: &Rig| {
            ["hv1", "hv2", "hv3", "hv4"].map(|name| member_order(&rig.cluster, rig.node(name).id))
        };
        assert!(!orders(&rig).iter().any(|order| matches!(order, MemberOrder::Run(own) if own.serves)));
        assert_eq!(orders(&rig)[3], MemberOrder::Leave);
        rig.demote("hv3").unwrap();
        assert!(orders(&rig).iter().all(|order| *order == MemberOrder::Leave));
    }
}

#[test]
fn what_cannot_be_promoted_is_refused_with_its_reason() {
    let mut rig = cluster(5);
    assert_refused(rig.promote("hv2"), ErrorCode::Refused, "that would make 2 schedulers");
    assert_refused(rig.promote("hv2 hv2 hv1"), ErrorCode::Refused, "that would make 2 schedulers");
    assert_refused(rig.promote("hv2 hv9"), ErrorCode::NotFound, "hv9");
    assert_refused(rig.demote("hv1"), ErrorCode::Refused, "the only scheduler");
    rig.set_facts("hv4", |facts| facts.capabilities = Capabilities::NONE);
    assert_refused(rig.promote("hv2 hv4"), ErrorCode::Refused, "its agent is too old");
    rig.set_facts("hv5", |facts| facts.address = Some("fd00::5".parse().unwrap()));
    assert_refused(rig.promote("hv2 hv5"), ErrorCode::Refused, "its address is IPv6");
    let config = Config { listen: "10.9.9.49:7443".parse().unwrap(), ..Config::default() };
    let of_one_host = rig.execute(Command::Promote { nodes: &references("hv2 hv3"), config: &config });
    assert_refused(of_one_host, ErrorCode::Refused, "names an address of one host");
    assert_refused(Rig::new(3).promote("hv2 hv3"), ErrorCode::Refused, "has to be a node");
}

#[test]
fn a_host_that_lacks_etcd_holds_the_promotion_up_and_a_node_cannot_report_itself_in() {
    let mut rig = cluster(4);
    rig.promote("hv2 hv3").unwrap();
    ["hv1", "hv2"].iter().for_each(|name| rig.report_as_member(name, MemberReport::default()));
    rig.report_as_member(
        "hv3",
        MemberReport { fault: Some("no etcd".to_owned()), ..MemberReport::default() },
    );
    let before = rig.plane();
    assert_eq!(next_step(&before), None);
    rig.report_as_member(
        "hv4",
        MemberReport { tenure: Some(before.members[2].tenure), ..MemberReport::default() },
    );
    assert_eq!((rig.plane(), member_order(&rig.cluster, rig.node("hv4").id)), (before, MemberOrder::Leave));
}

#[test]
fn a_demotion_or_a_removal_keeps_the_quorum_and_a_dead_member_is_replaced() {
    let mut rig = promoted(4, "hv2 hv3");
    assert_refused(rig.remove_node("hv2", true), ErrorCode::Refused, "hostler node demote hv2");
    rig.lose("hv3");
    assert_eq!(rig.vital(), ["hv1", "hv2", "hv4"][..2]);
    assert_refused(rig.demote("hv2"), ErrorCode::Refused, "no quorum or no scheduler without hv3");
    rig.remove_node("hv3", false).unwrap();
    assert_eq!(rig.carry_on(usize::MAX), ["remove hv3"]);
    rig.promote("hv4").unwrap();
    assert_eq!(rig.carry_on(usize::MAX), ["add hv4", "vote hv4"]);
    assert!(rig.vital().is_empty());

    let mut rig = promoted(5, "hv2 hv3");
    rig.lose("hv3");
    assert_refused(rig.promote("hv4 hv5"), ErrorCode::Refused, "while that of hv3 is down");
    rig.demote("hv2 hv3").unwrap();
    assert_eq!(rig.carry_on(usize::MAX), ["remove hv3", "remove hv2", "to SQLite"]);
}

#[test]
fn settings_are_shared_unless_they_are_unsound_or_edit_an_older_text() {
    let mut rig = promoted(3, "hv2 hv3");
    for (from, to, kept) in [
        ("", "trash_seconds = 5", "trash_seconds = 5"),
        ("", "trash_seconds = 6", "trash_seconds = 5"),
        ("trash_seconds = 5", "listen = '10.9.9.50:7443'", "trash_seconds = 5"),
        ("trash_seconds = 5", "trash = 5", "trash_seconds = 5"),
    ] {
        let edited_settings = Some(SettingsEdit { from: from.to_owned(), to: to.to_owned() });
        rig.report_as_member("hv2", MemberReport { edited_settings, ..MemberReport::default() });
        assert_eq!(rig.plane().settings, kept);
    }
}
