//! Every way in which the cluster can change.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ApplyOptions, Deletion, JoinRequest, NewToken, NodeEdit, Outcome, Report};
use hostler_model::placement::Strategy;
use hostler_model::request::Request;
use hostler_model::value::{Id, Reference};
use rand::rngs::StdRng;

use super::{Cluster, Credential, Settings, Timestamp};
use crate::config::VlanOverVxlan;

pub enum Command<'a> {
    Configure {
        vlan_over_vxlan: Option<VlanOverVxlan>,
        strategy: Strategy,
    },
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
}

/// What a command needs of the outside world.
pub struct Context<'a> {
    pub now: Timestamp,
    pub random: &'a mut StdRng,
}

impl Cluster {
    /// Carries out a command whole, or refuses it and changes nothing. [`Self::retry_waiting`] has to follow before
    /// the batch is stored.
    pub fn execute(&mut self, command: Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        if matches!(command, Command::Apply { .. }) {
            self.retry_waiting();
        }
        let mark = self.journal.len();
        let mut outcome = self.dispatch(&command, context).inspect_err(|_| self.undo_to(mark))?;
        self.revision += u64::from(self.journal.len() > mark);
        match command {
            Command::Apply { requests, .. } => outcome.waiting = self.why_waiting(requests, "is waiting"),
            _ => self.note_changes_since(mark),
        }
        Ok(outcome)
    }

    fn dispatch(&mut self, command: &Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        match *command {
            Command::Apply { requests, options } => {
                let (outcome, erasing) = self.apply(requests, options.prune, context)?;
                return erasing.check_consent(options.erase.as_deref()).map(|()| outcome);
            }
            Command::EditNodes(edit) => return self.edit_nodes(edit),
            Command::RemoveNode { name, force } => return self.remove_node(name, force),
            Command::Delete(deletion) => return self.delete(deletion),
            Command::Configure { ref vlan_over_vxlan, strategy } => {
                self.put(Settings {
                    vlan_over_vxlan: vlan_over_vxlan.clone(),
                    strategy,
                    ..self.settings().clone()
                });
            }
            Command::CreateToken { credential, options } => {
                self.create_token(credential, options, context.now)?
            }
            Command::RevokeToken { id } => self.revoke_token(id)?,
            Command::Join { credential, request, key } => self.join(credential, request, key, context)?,
            Command::Report { node, report } => self.observe(node, report),
            Command::Silent { node } => self.mark_silent(node),
        }
        Ok(Outcome::default())
    }
}
