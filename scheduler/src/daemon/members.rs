//! The leader's care of the etcd on promoted nodes: it probes each member, takes the next step of a promotion or a
//! demotion, and defragments.

use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use hostler_api::wire::ApiError;
use hostler_model::value::{Id, Secret};

use super::peers;
use crate::cluster::Command;
use crate::control_plane::{Progress, Step, next_step};
use crate::records::{ControlPlane, EventEntry, Health, Member, MemberStage};
use crate::runtime::StateThread;
use crate::store::MemberAdmin;

const PAUSE: Duration = Duration::from_secs(2);
const PAUSE_WHILE_CHANGING: Duration = Duration::from_millis(300);
/// A probe begins with a handshake, which takes a busy host a while.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A part of a member is down once it has missed so many probes in a row.
const MISSES: u32 = 2;

pub struct Members {
    state_thread: StateThread,
    ca_certificate: String,
    etcd: MemberAdmin,
    /// By tenure, the probes that each member's etcd and scheduler have missed.
    misses: HashMap<Id, [u32; 2]>,
}

impl Members {
    pub fn new(
        state_thread: StateThread,
        ca_certificate: &str,
        ca_key: &Secret,
    ) -> Result<Self, crate::store::StoreError> {
        let etcd = MemberAdmin::new(ca_certificate, ca_key)?;
        Ok(Self { state_thread, ca_certificate: ca_certificate.to_owned(), etcd, misses: HashMap::default() })
    }

    pub async fn tend(mut self) -> ! {
        loop {
            // A failure means that this scheduler does not lead, and the one that does goes on from the record.
            let is_changing = self.tend_once().await.unwrap_or(false);
            tokio::time::sleep(if is_changing { PAUSE_WHILE_CHANGING } else { PAUSE }).await;
        }
    }

    async fn plane(&self) -> Result<Option<ControlPlane>, ApiError> {
        self.state_thread.read(|replica| Ok(replica.records.control_plane().cloned())).await
    }

    /// Returns whether a promotion or a demotion is under way.
    async fn tend_once(&mut self) -> Result<bool, ApiError> {
        let Some(plane) = self.plane().await? else { return Ok(false) };
        self.state_thread.set_servers(plane.servers());
        let fragmented = self.probe(&plane).await?;
        let Some(plane) = self.plane().await? else { return Ok(false) };
        self.take_step(&plane).await?;
        // A member answers nothing meanwhile, so the others all have to.
        if let Some(member) =
            fragmented.filter(|_| plane.is_settled() && plane.members.iter().all(Member::can_lead))
        {
            match self.etcd.defragment(member.address).await {
                Ok(()) => tracing::info!(node = member.name.as_str(), "defragmented its etcd"),
                Err(why) => tracing::warn!(node = member.name.as_str(), "cannot defragment its etcd: {why}"),
            }
        }
        Ok(!plane.is_settled())
    }

    /// Returns a member that should be defragmented.
    async fn probe(&mut self, plane: &ControlPlane) -> Result<Option<Member>, ApiError> {
        let started: Vec<_> =
            plane.members.iter().filter(|member| member.stage > MemberStage::Prepared).collect();
        let ask = async |member: &Member| {
            let scheduler = plane.address_of(member);
            tokio::join!(
                self.etcd.status(member.address, PROBE_TIMEOUT),
                peers::leads(&self.ca_certificate, &scheduler, PROBE_TIMEOUT)
            )
        };
        let answers = join_all(started.iter().map(|member| ask(member))).await;
        self.misses.retain(|tenure, _| started.iter().any(|member| member.tenure == *tenure));
        let mut fragmented = None;
        for (member, (etcd, scheduler)) in started.into_iter().zip(answers) {
            let misses = self.misses.entry(member.tenure).or_default();
            let mut is_up = |part: usize, has_answered: bool, was_up: bool| {
                misses[part] = if has_answered { 0 } else { misses[part].saturating_add(1) };
                has_answered || (was_up && misses[part] < MISSES)
            };
            let health = Health {
                is_etcd_up: is_up(
                    0,
                    etcd.as_ref().is_ok_and(|etcd| etcd.has_leader),
                    member.health.is_etcd_up,
                ),
                is_scheduler_up: is_up(1, scheduler.is_some(), member.health.is_scheduler_up),
            };
            let is_up = health.is_etcd_up && health.is_scheduler_up;
            let action = if is_up { "scheduler-up" } else { "scheduler-down" };
            let is_news = member.stage == MemberStage::Serving && is_up != member.can_lead();
            if health != member.health || member.stage != MemberStage::Serving {
                self.note(
                    member,
                    Progress::Probed { tenure: member.tenure, health },
                    is_news.then_some(action),
                )
                .await?;
            }
            if etcd.is_ok_and(|etcd| etcd.is_fragmented) {
                fragmented = Some(member.clone());
            }
        }
        Ok(fragmented)
    }

    async fn take_step(&self, plane: &ControlPlane) -> Result<(), ApiError> {
        let Some(own) = plane.member(plane.leader).map(|leader| leader.address) else { return Ok(()) };
        let reached = |member: &Member, stage| Progress::Reached { tenure: member.tenure, stage };
        let (member, done, progress, action) = match next_step(plane) {
            Some(Step::Found(member)) => (member, Ok(()), reached(member, MemberStage::Founding), None),
            Some(Step::AddLearner(member)) => (
                member,
                self.etcd.add_learner(own, member.address).await,
                reached(member, MemberStage::Learner),
                None,
            ),
            Some(Step::GiveVote(member)) => (
                member,
                self.etcd.give_vote(own, member.address).await,
                reached(member, MemberStage::Voter),
                None,
            ),
            Some(Step::Remove(member)) => {
                let removed = Progress::Removed { tenure: member.tenure };
                (member, self.etcd.remove(own, member.address).await, removed, Some("demoted"))
            }
            // The state thread takes these itself.
            None | Some(Step::StepDown | Step::MoveToEtcd | Step::MoveToSqlite) => return Ok(()),
        };
        match done {
            Ok(()) => self.note(member, progress, action).await,
            Err(why) => self.note(member, Progress::Refused { tenure: member.tenure, why }, None).await,
        }
    }

    /// With an `action`, it is an event too.
    async fn note(
        &self,
        member: &Member,
        progress: Progress,
        action: Option<&'static str>,
    ) -> Result<(), ApiError> {
        let object = format!("node/{}", member.name);
        let job = self.state_thread.run(move |core| {
            core.execute(Command::MemberProgress(&progress))?;
            core.note(
                "scheduler",
                Vec::from_iter(action.map(|action| EventEntry::new(action, [object], ""))),
            );
            Ok(())
        });
        job.await
    }
}
