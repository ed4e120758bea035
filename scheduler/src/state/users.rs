//! Users, and what a role that is not the admin's may change.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ErrorCode, Outcome, Role};
use hostler_model::resource::Type;
use hostler_model::value::Name;
use serde::{Deserialize, Serialize};

use super::{Cluster, Command, Context, Key, Record, Resource, Timestamp};

/// What a certificate's common name holds.
const NAME_BYTES: usize = 64;
/// Events name these for those who are no users.
const RESERVED: &[&str] = &["admin", "scheduler"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub role: Role,
    /// Only a certificate for this public key speaks for the user.
    pub key: Fingerprint,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The user comes from a restored backup, and may have been revoked since that was taken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspended: bool,
}

impl Cluster {
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(AsRef::as_ref)
    }

    pub fn user(&self, name: &Name) -> Option<&User> {
        self.users.get(name).map(AsRef::as_ref)
    }

    pub(super) fn create_user(&mut self, user: &User) -> Result<(), ApiError> {
        let name = user.name.as_str();
        if name.parse().as_ref() != Ok(&user.name)
            || name.len() > NAME_BYTES
            || name.contains('/')
            || RESERVED.contains(&name)
        {
            let why = format!(
                "a user's name has at most {NAME_BYTES} bytes and no `/`, and is neither `admin` nor `scheduler`; choose another"
            );
            return Err(ApiError::new(ErrorCode::Invalid, why));
        }
        if self.user(&user.name).is_some() {
            return Err(ApiError::new(
                ErrorCode::Refused,
                format!("there is a user \"{name}\" already; revoke it first, or choose another name"),
            ));
        }
        self.put(user.clone());
        Ok(())
    }

    fn need_user(&self, name: &Name) -> Result<&User, ApiError> {
        self.user(name).ok_or_else(|| {
            ApiError::new(
                ErrorCode::NotFound,
                format!("there is no user \"{name}\"; see `hostler user list`"),
            )
        })
    }

    pub(super) fn confirm_user(&mut self, name: &Name) -> Result<(), ApiError> {
        self.put(User { is_suspended: false, ..self.need_user(name)?.clone() });
        Ok(())
    }

    pub(super) fn revoke_user(&mut self, name: &Name) -> Result<(), ApiError> {
        self.need_user(name)?;
        self.write(Key::User(name.clone()), None);
        Ok(())
    }

    /// As [`Self::execute`]. A request or a deletion can reach a node, a share or a flat network in many
    /// ways, so it is what the command has written that is checked.
    pub fn execute_as(
        &mut self,
        role: Role,
        command: Command<'_>,
        context: &mut Context<'_>,
    ) -> Result<Outcome, ApiError> {
        if role == Role::Admin {
            return self.execute(command, context);
        }
        self.follow_up();
        let checkpoint = self.checkpoint();
        let outcome = self.execute(command, context)?;
        let stated = |own: &Resource| {
            (own.name.clone(), own.labels.clone(), own.owner.clone(), own.spec.clone(), own.deleting)
        };
        let touched = |(key, old): (&Key, Option<&Record>)| match key {
            Key::Node(id) => self.node(*id).map(|node| format!("node \"{}\"", node.name)),
            Key::Resource(id) => {
                let (old, new) = (old.and_then(Record::resource), self.resource(*id));
                // A flat network puts its guests on a bridge of the host's own, beside the node's address.
                let is_admins =
                    |resource: &&Resource| matches!(resource.spec.r#type(), Type::Share | Type::Flat);
                let guarded = old
                    .into_iter()
                    .chain(new)
                    .find(is_admins)
                    .filter(|_| !old.is_some_and(|old| old.deleting))?;
                (old.map(stated) != new.map(stated)).then(|| guarded.to_string())
            }
            _ => None,
        };
        let Some(what) = self.before(checkpoint.mark).into_iter().filter_map(touched).min() else {
            return Ok(outcome);
        };
        self.go_back_to(checkpoint);
        Err(ApiError::new(
            ErrorCode::Forbidden,
            format!("this would change {what}, which only an admin may; nothing was changed"),
        ))
    }
}
