//! The cluster as a pure state machine: its records, and the backlog of requests that wait.
//!
//! ```text
//! Command ─▶ Cluster::execute ─▶ records, with a journal of what they were
//!                 │ refused: the journal undoes it         │
//!                 ▼                                        ▼
//!             ApiError                     batch ─▶ store ─▶ committed (whom to wake), or roll_back
//! ```
//!
//! [`Cluster`] makes each command whole or nothing. What a command does is in `commands`, `moves`, `jobs` and `restore`.

mod command;

use std::collections::BTreeSet;
use std::ops::Deref;

use hostler_api::wire::{ApiError, ErrorCode, LossOptions, Outcome, Plan, PlanOptions, PlannedEdit};
use hostler_model::request::Request;
use hostler_model::value::{Id, ProjectName};

pub use command::Command;

use crate::authorize::{Attempt, Caller, authorize};
use crate::clock::Timestamp;
use crate::context::Context;
use crate::placing::{Backlog, Placer, why_waiting};
use crate::records::{Event, EventEntry, Node, Records, Settings};
use crate::store::{Snapshot, StoreError};
use crate::{assignment, commands, control_plane, jobs, moves, restore};

#[derive(Debug, PartialEq)]
pub struct Cluster {
    records: Records,
    backlog: Backlog,
}

/// Anyone may read the records, and only a command changes them.
impl Deref for Cluster {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.records
    }
}

impl From<Records> for Cluster {
    fn from(records: Records) -> Self {
        Self { records, backlog: Backlog::default() }
    }
}

impl Cluster {
    /// A new cluster, whose first batch stores its settings.
    pub fn new(settings: Settings) -> Self {
        Records::new(settings).into()
    }

    /// `None` for a store that has never been written.
    pub fn load(snapshot: Snapshot) -> Result<Option<Self>, StoreError> {
        Ok(Records::load(snapshot)?.map(Self::from))
    }

    /// The node's `Assignment`, as it is sent.
    pub fn assignment_json(&self, node: &Node) -> serde_json::Result<Vec<u8>> {
        assignment::assignment_json(&self.records, node)
    }

    /// Carries out a command whole, or refuses it and changes nothing. [`Self::follow_up`] has to follow before the
    /// batch is stored.
    pub fn execute(&mut self, command: Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        self.execute_checked(command, ProjectName::DEFAULT, None, context)
    }

    /// As [`Self::execute`], but in the caller's project. It also refuses a command that writes what the caller may not.
    pub fn execute_as(
        &mut self,
        caller: &Caller,
        command: Command<'_>,
        context: &mut Context<'_>,
    ) -> Result<Outcome, ApiError> {
        if command.is_aimed_at_cluster() {
            authorize(caller, Attempt::ReachCluster)?;
        }
        self.execute_checked(
            command,
            &caller.project,
            Some(caller).filter(|caller| !caller.is_admin()),
            context,
        )
    }

    fn execute_checked(
        &mut self,
        command: Command<'_>,
        project: &ProjectName,
        caller: Option<&Caller>,
        context: &mut Context<'_>,
    ) -> Result<Outcome, ApiError> {
        if self.is_restoring() && !command.suits_a_restore() {
            let why = "the cluster has been restored, and takes no change until its nodes have said what they hold; see `hostler restore --status`";
            return Err(ApiError::new(ErrorCode::Unavailable, why));
        }
        // Older requests get the room first.
        if command.applies()
            || matches!(command, Command::Migrate(_) | Command::Drain(_) | Command::Rebalance(_))
        {
            self.follow_up();
        }
        let checkpoint = self.records.checkpoint();
        let mark = checkpoint.mark;
        let backlog = command.applies().then(|| self.backlog.clone());

        let charged = self.records.charged(project);
        let outcome = match self.dispatch(&command, project, context) {
            Err(error) if error.code != ErrorCode::NeedsConsent => Err(error),
            // Nobody is asked to agree to an erasure that would then be refused.
            outcome if command.edits_resources() => commands::check_quota(&self.records, project, charged)
                .map_err(|why| ApiError::new(ErrorCode::Refused, why))
                .and(outcome),
            outcome => outcome,
        };
        let heard = match command {
            Command::Adopt { .. } => restore::check_heard(&self.records, mark),
            _ if command.edits_resources() => restore::check_heard(&self.records, mark)
                .and_then(|()| commands::check_not_being_adopted(&self.records, mark)),
            _ => Ok(()),
        };
        let outcome =
            heard.and(outcome).and_then(|outcome| self.authorize_writes(caller, mark).map(|()| outcome));
        if outcome.is_err() || command.is_dry_run() {
            self.records.go_back_to(checkpoint);
            if let Some(backlog) = backlog {
                self.backlog = backlog;
            }
            return outcome;
        }

        if command.edits_resources() {
            commands::take_from_silent_nodes(&mut self.records, mark);
        }
        self.records.finish_change(mark);
        if let Command::Apply { requests, .. } = command {
            return outcome.map(|outcome| Outcome {
                waiting: why_waiting(&self.records, project, requests, "is waiting"),
                ..outcome
            });
        }
        self.backlog.note_changes_since(&self.records, mark);
        outcome
    }

    fn authorize_writes(&self, caller: Option<&Caller>, mark: usize) -> Result<(), ApiError> {
        let Some(caller) = caller else { return Ok(()) };
        let refusals = self.records.before(mark).into_iter().filter_map(|(key, old)| {
            authorize(caller, Attempt::Write { old, new: self.records.record(key).as_ref() }).err()
        });
        // The writes come in no order, and the same command should always get the same answer.
        refusals.min_by(|a, b| a.detail.cmp(&b.detail)).map_or(Ok(()), Err)
    }

    fn dispatch(
        &mut self,
        command: &Command<'_>,
        project: &ProjectName,
        context: &mut Context<'_>,
    ) -> Result<Outcome, ApiError> {
        let records = &mut self.records;
        match *command {
            Command::Apply { requests, options } => {
                let (outcome, erasure) =
                    commands::apply(&mut self.placer(), project, requests, options.prune, context)?;
                return erasure.check_consent(options.erase.as_deref()).map(|()| outcome);
            }
            Command::Edit { kind, name, patch } => {
                return commands::edit(&mut self.placer(), project, (kind, name), patch, context);
            }
            Command::Clone { vm, order } => {
                return commands::clone(&mut self.placer(), project, vm, order, context);
            }
            Command::Adopt { order, survey: Some(survey) } => {
                return commands::adopt(&mut self.placer(), project, order, survey, context);
            }
            Command::Adopt { order, survey: None } => return commands::rejoin_adoption(records, order),
            Command::MoveVolume { volume, order } => {
                return moves::move_volume(records, project, volume, order);
            }
            Command::Jobs(ref command) => {
                return jobs::execute(&mut self.placer(), project, command, context);
            }
            Command::EditNodes(edit) => return commands::edit_nodes(records, edit),
            Command::RemoveNode { name, force } => return commands::remove_node(records, name, force),
            Command::Delete(deletion) => return commands::delete(records, project, deletion),
            Command::Undelete(order) => return commands::undelete(records, project, order, context),
            Command::ExpireTrash => commands::expire_trash(records, context.now),
            Command::Power { vm, change } => return commands::power(records, project, vm, change),
            Command::Upgrade(vm) => return commands::upgrade(records, project, vm),
            Command::TakeSnapshot { vm, options } => {
                return commands::take_snapshot(records, project, vm, options, context.now);
            }
            Command::Revert { vm, snapshot, consent } => {
                return commands::revert(records, project, vm, snapshot, consent);
            }
            Command::DeleteSnapshot { vm, snapshot } => {
                return commands::delete_snapshot(records, project, vm, snapshot);
            }
            Command::Migrate(order) => return moves::migrate(records, project, order),
            Command::Drain(drain) => return moves::drain(records, drain),
            Command::Rebalance(order) => return Ok(moves::rebalance(records, order)),
            Command::Cancel(cancellation) => return moves::cancel(records, project, cancellation),
            Command::Evict { node, vms, tainted, failovers } => {
                return Ok(moves::evict(records, node, vms, tainted, failovers));
            }
            Command::Retry { node, subjects } => return Ok(moves::retry_moves(records, node, subjects)),
            Command::DrainTimedOut { node } => moves::time_out_drain(records, node),
            Command::Concede { failover } => moves::concede(records, failover),
            Command::Configure(config) => {
                let mut settings = records.settings().configured(config);
                if records.control_plane().is_some_and(|plane| plane.is_in_etcd) {
                    settings.sole_scheduler.clear();
                }
                records.put(settings);
                commands::label_stored_nodes(records);
            }
            Command::Promote { nodes, config } => {
                return control_plane::promote(records, nodes, config, context);
            }
            Command::Demote(nodes) => return control_plane::demote(records, nodes),
            Command::MemberReport { node, report } => {
                control_plane::take_member_report(records, node, report)
            }
            Command::MemberProgress(progress) => control_plane::note_progress(records, progress),
            Command::CreateUser(user) => commands::create_user(records, user)?,
            Command::RevokeUser(name) => commands::revoke_user(records, name)?,
            Command::ConfirmUser(name) => commands::confirm_user(records, name)?,
            Command::CreateApiToken { credential, options } => {
                commands::create_api_token(records, credential, options, context.now)?
            }
            Command::RevokeApiToken { id } => commands::revoke_api_token(records, id)?,
            Command::Invite { credential, order } => {
                commands::invite(records, credential, order, context.now)?
            }
            Command::SignIn { proof, session } => commands::sign_in(records, proof, session, context.now)?,
            Command::SignOut { session } => commands::sign_out(records, session, context.now)?,
            Command::ShutOut(identity) => commands::shut_out(records, identity),
            Command::SetHost { node, host } => commands::set_host(records, node, host),
            Command::CreateToken { credential, options } => {
                commands::create_token(records, credential, options, context.now)?
            }
            Command::RevokeToken { id } => commands::revoke_token(records, id)?,
            Command::Join { credential, request, key } => {
                commands::join(records, credential, request, key, context)?
            }
            Command::Report { node, report } => {
                commands::observe(records, node, report, context.now);
                jobs::follow_jobs(records, node, report, context);
            }
            Command::Silent { node } => commands::mark_silent(records, node),
            Command::Readmit { node, key, holdings } => {
                restore::readmit(records, node, key, holdings, context.now)
            }
            Command::Settle(heard) => restore::settle(records, heard, context),
        }
        Ok(Outcome::default())
    }

    fn placer(&mut self) -> Placer<'_> {
        Placer { records: &mut self.records, backlog: &mut self.backlog, dry_run: None }
    }

    /// Says what applying the requests would do, and changes nothing.
    pub fn plan(
        &mut self,
        project: &ProjectName,
        requests: &[Request],
        options: PlanOptions,
        context: &mut Context<'_>,
    ) -> Result<Plan, ApiError> {
        self.follow_up();
        commands::plan(&mut self.records, &self.backlog, project, requests, options, context)
    }

    /// Says what an edit would do, and changes nothing.
    pub fn plan_edit(
        &mut self,
        project: &ProjectName,
        edit: &PlannedEdit,
        context: &mut Context<'_>,
    ) -> Result<Plan, ApiError> {
        self.follow_up();
        commands::plan_edit(&mut self.records, &self.backlog, project, edit, context)
    }

    /// Says what losing a node would do after the requests have been applied, and changes nothing.
    pub fn plan_loss(
        &mut self,
        project: &ProjectName,
        requests: &[Request],
        options: &LossOptions,
        context: &mut Context<'_>,
    ) -> Result<Plan, ApiError> {
        self.follow_up();
        commands::plan_loss(&mut self.records, &self.backlog, project, requests, options, context)
    }

    /// Carries out what the commands so far call for, of moves and of waiting requests, as a change of its own.
    pub fn follow_up(&mut self) {
        if self.is_restoring() {
            return;
        }
        let mark = self.records.mark();
        restore::close_restore(&mut self.records);
        moves::tend_moves(&mut self.records);
        jobs::take_back_jobs(&mut self.records);
        self.backlog.note_changes_since(&self.records, mark);
        self.placer().retry();
        commands::tend_copies(&mut self.records);
        self.records.finish_change(mark);
    }

    /// Makes every waiting request due. Call it when it is not known what they have been tried against.
    pub fn retry_all(&mut self) {
        self.backlog.retry_all(&self.records);
    }

    /// Whether [`Self::search_on`] has anything to do.
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty() && !self.is_restoring()
    }

    /// Works on the backlog for one slice.
    pub fn search_on(&mut self) {
        if self.is_restoring() {
            return;
        }
        self.follow_up();
        let mark = self.records.mark();
        self.placer().search_one_slice();
        self.records.finish_change(mark);
    }

    /// Takes out of a backup's records whatever would act on the cluster as it was.
    pub fn begin_restore(&mut self, taken_at: Timestamp, now: Timestamp) {
        restore::begin_restore(&mut self.records, taken_at, now);
    }

    /// See [`Records::note`].
    pub fn note(&mut self, at: Timestamp, actor: &str, entries: Vec<EventEntry>) -> Option<&Event> {
        self.records.note(at, actor, entries)
    }

    /// Notes that the batch is stored, and returns the nodes whose assignment it changed.
    pub fn committed(&mut self) -> BTreeSet<Id> {
        let affected = assignment::affected_nodes(&self.records);
        self.records.committed();
        self.backlog.begin_batch();
        affected
    }

    /// Returns to the last commit.
    pub fn roll_back(&mut self) {
        self.records.roll_back();
        self.backlog.begin_batch();
        self.retry_all();
    }
}
