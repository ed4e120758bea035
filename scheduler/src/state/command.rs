//! Every way in which the cluster can change.

use std::collections::BTreeMap;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{
    ApiError, ApplyOptions, Cancellation, Deletion, DrainRequest, ErrorCode, Holdings, JoinRequest,
    Migration, NewSnapshot, NewToken, NodeEdit, Outcome, PowerChange, Report,
};
use hostler_model::request::Request;
use hostler_model::value::{Id, Name, Reference};
use rand::rngs::StdRng;

use super::{Cluster, Credential, Settings, Timestamp, User};
use crate::config::Config;

pub enum Command<'a> {
    Configure(&'a Config),
    CreateToken {
        credential: &'a Credential,
        options: &'a NewToken,
    },
    RevokeToken {
        id: &'a str,
    },
    Join {
        credential: &'a Credential,
        request: &'a JoinRequest,
        key: Fingerprint,
    },
    /// The requests of one file, in order.
    Apply {
        requests: &'a [Request],
        options: &'a ApplyOptions,
    },
    Delete(&'a Deletion),
    EditNodes(&'a NodeEdit),
    Report {
        node: Id,
        report: &'a Report,
    },
    RemoveNode {
        name: &'a Reference,
        force: bool,
    },
    Silent {
        node: Id,
    },
    CreateUser(&'a User),
    RevokeUser(&'a Name),
    ConfirmUser(&'a Name),
    /// Records the one host that may speak for a node.
    SetHost {
        node: Id,
        host: Id,
    },
    Power {
        vm: &'a Reference,
        change: PowerChange,
    },
    TakeSnapshot {
        vm: &'a Reference,
        options: &'a NewSnapshot,
    },
    Revert {
        vm: &'a Reference,
        snapshot: &'a Name,
        consent: Option<&'a str>,
    },
    DeleteSnapshot {
        vm: &'a Reference,
        snapshot: &'a Name,
    },
    Migrate(&'a Migration),
    Cancel(&'a Cancellation),
    Drain(&'a DrainRequest),
    /// These VMs have tolerated their node's taints for as long as they would.
    Evict {
        node: Id,
        vms: &'a [Id],
        /// Those of them for which it is an operator's taint.
        tainted: &'a [Id],
        /// How many may begin to fail over.
        failovers: usize,
    },
    /// These have yet to follow a drain, or what `same_host` binds them to.
    Retry {
        node: Id,
        subjects: &'a [Id],
    },
    DrainTimedOut {
        node: Id,
    },
    /// A failover's destination has itself been silent for as long as the VM tolerates.
    Concede {
        failover: Id,
    },
    /// Records a node that has joined since the backup, and those that it says it has given something to.
    Readmit {
        node: Id,
        key: Fingerprint,
        holdings: &'a Holdings,
    },
    /// Takes what these nodes hold into the restored records.
    Settle(&'a BTreeMap<Id, Holdings>),
}

impl Command<'_> {
    /// On an operator's word.
    fn edits_resources(&self) -> bool {
        matches!(
            self,
            Self::Apply { .. }
                | Self::Delete(_)
                | Self::Power { .. }
                | Self::TakeSnapshot { .. }
                | Self::Revert { .. }
                | Self::DeleteSnapshot { .. }
                | Self::Migrate(_)
                | Self::Drain(_)
        )
    }

    /// Whether it needs no knowledge of what the nodes hold.
    fn suits_a_restore(&self) -> bool {
        matches!(
            self,
            Self::Configure(_)
                | Self::CreateUser(_)
                | Self::RevokeUser(_)
                | Self::ConfirmUser(_)
                | Self::Silent { .. }
                | Self::Readmit { .. }
                | Self::Settle(_)
        )
    }
}

/// What a command needs of the outside world.
pub struct Context<'a> {
    pub now: Timestamp,
    pub random: &'a mut StdRng,
}

impl Cluster {
    /// Carries out a command whole, or refuses it and changes nothing. [`Self::follow_up`] has to follow before
    /// the batch is stored.
    pub fn execute(&mut self, command: Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        if self.is_restoring() && !command.suits_a_restore() {
            let why = "the cluster has been restored, and takes no change until its nodes have said what they hold; see `hostler restore --status`";
            return Err(ApiError::new(ErrorCode::Unavailable, why));
        }
        if matches!(command, Command::Apply { .. } | Command::Migrate(_) | Command::Drain(_)) {
            self.follow_up();
        }
        let mark = self.journal.len();
        // Only an apply tries the waiting requests on its way.
        let checkpoint = matches!(command, Command::Apply { .. }).then(|| self.checkpoint());
        let outcome = self.dispatch(&command, context);
        let checked = if command.edits_resources() { self.check_heard(mark) } else { Ok(()) };
        let mut outcome = checked.and(outcome).inspect_err(|_| match checkpoint {
            Some(checkpoint) => self.go_back_to(checkpoint),
            None => self.undo_to(mark),
        })?;
        if command.edits_resources() {
            self.take_from_silent_nodes(mark);
        }
        self.revision += u64::from(self.journal.len() > mark);
        match command {
            Command::Apply { requests, .. } => outcome.waiting = self.why_waiting(requests, "is waiting"),
            _ => self.note_changes_since(mark),
        }
        Ok(outcome)
    }

    /// Carries out `change` and, for a dry run, takes it back.
    fn rehearsed<T>(&mut self, is_dry_run: bool, change: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.journal.len();
        let result = change(self);
        if is_dry_run {
            self.undo_to(mark);
        }
        result
    }

    fn dispatch(&mut self, command: &Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        match *command {
            Command::Apply { requests, options } => {
                let (outcome, erasure) = self.apply(requests, options.prune, context)?;
                return erasure.check_consent(options.erase.as_deref()).map(|()| outcome);
            }
            Command::EditNodes(edit) => return self.edit_nodes(edit),
            Command::RemoveNode { name, force } => return self.remove_node(name, force),
            Command::Delete(deletion) => return self.delete(deletion),
            Command::Migrate(order) => {
                return self.rehearsed(order.dry_run, |cluster| cluster.migrate(order));
            }
            Command::Drain(drain) => return self.rehearsed(drain.dry_run, |cluster| cluster.drain(drain)),
            Command::Power { vm, change } => return self.power(vm, change),
            Command::TakeSnapshot { vm, options } => return self.take_snapshot(vm, options, context.now),
            Command::Revert { vm, snapshot, consent } => return self.revert(vm, snapshot, consent),
            Command::DeleteSnapshot { vm, snapshot } => return self.delete_snapshot(vm, snapshot),
            Command::CreateUser(user) => self.create_user(user)?,
            Command::RevokeUser(name) => self.revoke_user(name)?,
            Command::ConfirmUser(name) => self.confirm_user(name)?,
            Command::SetHost { node, host } => self.set_host(node, host),
            Command::Cancel(cancellation) => return self.cancel(cancellation),
            Command::Evict { node, vms, tainted, failovers } => {
                return Ok(self.evict(node, vms, tainted, failovers));
            }
            Command::Retry { node, subjects } => return Ok(self.retry_moves(node, subjects)),
            Command::DrainTimedOut { node } => self.time_out_drain(node),
            Command::Concede { failover } => self.concede(failover),
            Command::Configure(config) => {
                self.put(Settings {
                    vlan_over_vxlan: config.vlan_over_vxlan.clone(),
                    strategy: config.placement,
                    migration: config.migration,
                    access: config.access.clone(),
                    control_plane: config.control_plane(),
                    sole_scheduler: config.sole_scheduler(),
                    ..self.settings().clone()
                });
                self.label_stored_nodes();
            }
            Command::CreateToken { credential, options } => {
                self.create_token(credential, options, context.now)?
            }
            Command::RevokeToken { id } => self.revoke_token(id)?,
            Command::Join { credential, request, key } => self.join(credential, request, key, context)?,
            Command::Report { node, report } => self.observe(node, report),
            Command::Silent { node } => self.mark_silent(node),
            Command::Readmit { node, key, holdings } => self.readmit(node, key, holdings, context.now),
            Command::Settle(heard) => self.settle(heard, context),
        }
        Ok(Outcome::default())
    }
}
