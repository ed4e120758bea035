//! Every way in which the cluster can change.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ApplyOptions, Deletion, JoinRequest, NewToken, Outcome, Report};
use hostler_model::request::Request;
use hostler_model::value::{Id, Reference};
use rand::rngs::StdRng;

use super::{Cluster, Credential, Key, Record, Settings, Timestamp};
use crate::config::VlanOverVxlan;

pub enum Command<'a> {
    Configure {
        vlan_over_vxlan: Option<VlanOverVxlan>,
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
    /// Carries out a command whole, or refuses it and changes nothing.
    pub fn execute(&mut self, command: Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        let mark = self.journal.len();
        let mut outcome = self.dispatch(&command, context).inspect_err(|_| self.undo_to(mark))?;
        if self.may_have_made_room(mark) {
            self.retry_waiting();
        }
        if self.journal.len() > mark {
            self.revision += 1;
        }
        if let Command::Apply { requests, .. } = command {
            let waiting = |request: &Request| {
                let why = self.request(&request.id)?.waiting.as_ref()?;
                Some(format!("request \"{}\" is waiting: {why}", request.id))
            };
            outcome.waiting = requests.iter().filter_map(waiting).collect();
        }
        Ok(outcome)
    }

    fn dispatch(&mut self, command: &Command<'_>, context: &mut Context<'_>) -> Result<Outcome, ApiError> {
        match *command {
            Command::Apply { requests, options } => return self.apply(requests, options, context),
            Command::RemoveNode { name, force } => return self.remove_node(name, force),
            Command::Delete(deletion) => return self.delete(deletion),
            Command::Configure { ref vlan_over_vxlan } => {
                self.put(Settings { vlan_over_vxlan: vlan_over_vxlan.clone(), ..self.settings().clone() });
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

    /// Whether a waiting request could now fit, or wait for another reason. Adding resources never helps one.
    fn may_have_made_room(&self, mark: usize) -> bool {
        !self.queue.is_empty()
            && self.before(mark).into_iter().any(|(key, old)| match (key, old) {
                (Key::Node(_), _) => true,
                (Key::Resource(id), Some(Record::Resource(old))) => self.resource(*id).is_none_or(|new| {
                    (&new.spec, new.node, &new.owner, new.deleting)
                        != (&old.spec, old.node, &old.owner, old.deleting)
                }),
                _ => false,
            })
    }
}
