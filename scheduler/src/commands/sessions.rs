//! Invitations, and the sessions of people who have signed in. Passwords and ID tokens have been verified before.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ErrorCode, IssuedSession, NewInvitation, Role};
use hostler_model::value::{Name, ProjectName, Secret};

use super::Credential;
use super::users::{NAME_BYTES, PROVIDER_PREFIX, check_reach, create_user, need_own_user};
use crate::authority::ADMIN_LIFETIME;
use crate::clock::Timestamp;
use crate::records::{Records, Ticket, User};

const INVITATION_SECONDS: u64 = 3 * 24 * 60 * 60;
/// One more ends the oldest.
const SESSIONS_OF_A_USER: usize = 16;

/// What a person has shown.
#[derive(Debug)]
pub enum Proof {
    /// The password of this hash, which the user may have replaced meanwhile.
    Password {
        user: Name,
        hash: Secret,
        new_hash: Option<Secret>,
    },
    Invitation {
        credential: Credential,
        new_hash: Secret,
    },
    Provider {
        identity: Fingerprint,
        name: String,
        role: Role,
        project: Option<ProjectName>,
    },
}

fn denied(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Unauthenticated, why)
}

/// It does not say which of the two is wrong, so that nobody learns who has an account.
pub fn wrong_password() -> ApiError {
    denied("the name or the password is wrong")
}

impl Credential {
    fn ticket(&self, expires_at: Timestamp) -> Ticket {
        Ticket { id: self.id.clone(), secret_hash: self.hash, expires_at }
    }

    fn fits(&self, ticket: &Ticket, now: Timestamp) -> bool {
        ticket.id == self.id && ticket.secret_hash == self.hash && now < ticket.expires_at
    }
}

/// A new invitation replaces the last. The user's password holds until the invitation is used.
pub fn invite(
    records: &mut Records,
    credential: &Credential,
    NewInvitation { user: name, role, project, ttl_seconds }: &NewInvitation,
    now: Timestamp,
) -> Result<(), ApiError> {
    if *ttl_seconds == Some(0) {
        return Err(ApiError::new(
            ErrorCode::Invalid,
            "every invitation expires; give it at least one second",
        ));
    }
    if records.user(name).is_none() {
        let why = format!("there is no user \"{name}\"; to create it, give a role, as in `--role operator`");
        let role = role.ok_or_else(|| ApiError::new(ErrorCode::NotFound, why))?;
        create_user(
            records,
            &User::new(name.clone(), role, project.clone(), now..now + ADMIN_LIFETIME.as_secs()),
        )?;
    }
    let user = need_own_user(records, name, now)?;
    let is_stated = role.is_some() || project.is_some();
    if is_stated && (role.unwrap_or(user.role), project) != (user.role, &user.project) {
        let why = format!(
            "there is a user \"{name}\" already, with another role or project; revoke it first, or leave those out"
        );
        return Err(ApiError::new(ErrorCode::Refused, why));
    }
    let expires_at = now.saturating_add(ttl_seconds.unwrap_or(INVITATION_SECONDS)).min(user.expires_at);
    records.put(User { invitation: Some(credential.ticket(expires_at)), ..user.clone() });
    Ok(())
}

pub fn recognize_invitation<'a>(
    records: &'a Records,
    credential: &Credential,
    now: Timestamp,
) -> Result<&'a User, ApiError> {
    let invited = records.users().find(|user| user.invitation.iter().any(|own| credential.fits(own, now)));
    invited.ok_or_else(|| denied("this link has been used, or has expired; ask an admin for another"))
}

pub fn recognize_session<'a>(
    records: &'a Records,
    credential: &Credential,
    now: Timestamp,
) -> Result<&'a User, ApiError> {
    let known = records.users().find(|user| user.sessions.iter().any(|own| credential.fits(own, now)));
    known.ok_or_else(|| denied("this session has ended; sign in again"))
}

pub fn admit(user: &User) -> Result<(), ApiError> {
    if user.is_suspended {
        return Err(denied(format!(
            "this user is suspended; an admin can run `hostler user confirm {}` on the scheduler's host",
            user.name
        )));
    }
    Ok(())
}

/// The provider may let people choose their names, so a name decides nothing. One that is taken or cannot be used gets
/// a part of the identity.
fn name_for(records: &Records, identity: Fingerprint, name: &str) -> Result<Name, ApiError> {
    let mark = &identity.to_string()[..12];
    let candidates = [name.to_owned(), format!("{name}-{mark}"), mark.to_owned()];
    let mut names =
        candidates.into_iter().filter_map(|own| format!("{PROVIDER_PREFIX}{own}").parse::<Name>().ok());
    names
        .find(|own| {
            own.as_str().len() <= NAME_BYTES && !own.as_str().contains('/') && records.user(own).is_none()
        })
        .ok_or_else(|| denied("another user has this name"))
}

fn with_password(user: &User, hash: &Secret) -> User {
    User { password_hash: Some(hash.clone()), invitation: None, sessions: Vec::new(), ..user.clone() }
}

pub fn sign_in(
    records: &mut Records,
    proof: &Proof,
    session: &Credential,
    now: Timestamp,
) -> Result<(), ApiError> {
    let mut user = match proof {
        Proof::Password { user, hash, new_hash } => {
            let user = records.user(user).filter(|user| user.password_hash.as_ref() == Some(hash));
            let user = user.ok_or_else(wrong_password)?;
            new_hash.as_ref().map_or_else(|| user.clone(), |new_hash| with_password(user, new_hash))
        }
        Proof::Invitation { credential, new_hash } => {
            with_password(recognize_invitation(records, credential, now)?, new_hash)
        }
        Proof::Provider { identity, name, role, project } => {
            check_reach(records, *role, project.as_ref())?;
            let life = now..now + ADMIN_LIFETIME.as_secs();
            match records.users().find(|user| user.provider_identity == Some(*identity)) {
                Some(known) => {
                    // A stream is checked only for whether its session lasts.
                    let has_same_rights = (known.role, &known.project) == (*role, project);
                    let sessions = if has_same_rights { known.sessions.clone() } else { Vec::new() };
                    User {
                        role: *role,
                        project: project.clone(),
                        expires_at: life.end,
                        sessions,
                        ..known.clone()
                    }
                }
                None => User {
                    provider_identity: Some(*identity),
                    ..User::new(name_for(records, *identity, name)?, *role, project.clone(), life)
                },
            }
        }
    };
    admit(&user)?;
    if user.expires_at <= now {
        return Err(denied("this user has expired; an admin can revoke it, and invite it again"));
    }
    user.sessions.retain(|own| now < own.expires_at);
    user.sessions.drain(..(user.sessions.len() + 1).saturating_sub(SESSIONS_OF_A_USER));
    user.sessions.push(session.ticket((now + IssuedSession::SECONDS).min(user.expires_at)));
    records.put(user);
    Ok(())
}

pub fn sign_out(records: &mut Records, session: &Credential, now: Timestamp) -> Result<(), ApiError> {
    let mut user = recognize_session(records, session, now)?.clone();
    user.sessions.retain(|own| !session.fits(own, now));
    records.put(user);
    Ok(())
}

/// The provider has said that this person is in none of the groups that may sign in.
pub fn shut_out(records: &mut Records, identity: Fingerprint) {
    let known = records.users().find(|user| user.provider_identity == Some(identity) && !user.is_suspended);
    if let Some(name) = known.map(|user| user.name.clone()) {
        records.remove(crate::records::Key::User(name));
    }
}
