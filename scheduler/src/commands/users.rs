//! Creating, confirming and revoking users, and their API tokens.

use hostler_api::wire::{ApiError, ErrorCode, NewApiToken, Role};
use hostler_model::problem::quote;
use hostler_model::value::{Name, ProjectName};

use super::Credential;
use super::join::check_description;
use crate::clock::Timestamp;
use crate::records::{ApiToken, Key, Records, User};

/// The most that a certificate's common name can hold.
pub(super) const NAME_BYTES: usize = 64;
/// What the names of the OpenID provider's users begin with, so that none is taken for a user that an admin has made.
pub(super) const PROVIDER_PREFIX: &str = "oidc:";

const TOKENS_OF_A_USER: usize = 32;
const TOKEN_SECONDS: u64 = 90 * 24 * 60 * 60;
/// Events use these names for actors that are not users.
const RESERVED: &[&str] = &["admin", "scheduler"];

pub fn create_user(records: &mut Records, user: &User) -> Result<(), ApiError> {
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
    if name.starts_with(PROVIDER_PREFIX) {
        let why =
            format!("names that begin with `{PROVIDER_PREFIX}` are the OpenID provider's; choose another");
        return Err(ApiError::new(ErrorCode::Invalid, why));
    }
    check_reach(records, user.role, user.project.as_ref())?;
    if records.user(&user.name).is_some() {
        return Err(ApiError::new(
            ErrorCode::Refused,
            format!("there is a user \"{name}\" already; revoke it first, or choose another name"),
        ));
    }
    records.put(user.clone());
    Ok(())
}

pub(super) fn check_reach(
    records: &Records,
    role: Role,
    project: Option<&ProjectName>,
) -> Result<(), ApiError> {
    let Some(project) = project else { return Ok(()) };
    let invalid = |why| Err(ApiError::new(ErrorCode::Invalid, why));
    if role == Role::Admin {
        return invalid("an admin cannot be confined to a project; choose the role operator");
    }
    if project.is_default() {
        return invalid(
            "the project `default` holds what the cluster shares, so nobody can be confined to it; leave out --project",
        );
    }
    records.need_project(project)
}

/// A user who can be given a token or a password. For one of the provider's, that would outlast their account there.
pub(super) fn need_own_user<'a>(
    records: &'a Records,
    name: &Name,
    now: Timestamp,
) -> Result<&'a User, ApiError> {
    let user = need_user(records, name)?;
    let why = if user.provider_identity.is_some() {
        "signs in only through the OpenID provider; make another user for this"
    } else if user.expires_at <= now {
        "has expired; revoke it, and create it again"
    } else {
        return Ok(user);
    };
    Err(ApiError::new(ErrorCode::Refused, format!("user \"{name}\" {why}")))
}

fn need_user<'a>(records: &'a Records, name: &Name) -> Result<&'a User, ApiError> {
    records.user(name).ok_or_else(|| {
        ApiError::new(ErrorCode::NotFound, format!("there is no user \"{name}\"; see `hostler user list`"))
    })
}

pub fn confirm_user(records: &mut Records, name: &Name) -> Result<(), ApiError> {
    records.put(User { is_suspended: false, ..need_user(records, name)?.clone() });
    Ok(())
}

/// A user of the provider stays on record, since they would otherwise be made anew when they next sign in.
pub fn revoke_user(records: &mut Records, name: &Name) -> Result<(), ApiError> {
    let user = need_user(records, name)?;
    if user.provider_identity.is_some() {
        let (role, project, sessions) = (Role::Viewer, None, Vec::new());
        records.put(User { is_suspended: true, role, project, sessions, ..user.clone() });
    } else {
        records.remove(Key::User(name.clone()));
    }
    Ok(())
}

pub fn create_api_token(
    records: &mut Records,
    credential: &Credential,
    options: &NewApiToken,
    now: Timestamp,
) -> Result<(), ApiError> {
    let refused = |why: String| Err(ApiError::new(ErrorCode::Refused, why));
    check_description(&options.description)?;
    if options.ttl_seconds == Some(0) {
        return Err(ApiError::new(
            ErrorCode::Invalid,
            "every API token expires; give it a life of at least one second",
        ));
    }
    let mut user = need_own_user(records, &options.user, now)?.clone();
    user.tokens.retain(|token| token.expires_at > now);

    if user.tokens.len() >= TOKENS_OF_A_USER {
        return refused(format!(
            "user \"{}\" is at the limit of {TOKENS_OF_A_USER} tokens; revoke one",
            user.name
        ));
    }
    if records.api_tokens().any(|(_, token)| token.id == credential.id) {
        return Err(ApiError::new(ErrorCode::Unavailable, "the new token's id was taken; try again"));
    }
    user.tokens.push(ApiToken {
        id: credential.id.clone(),
        secret_hash: credential.hash,
        created_at: now,
        expires_at: now.saturating_add(options.ttl_seconds.unwrap_or(TOKEN_SECONDS)).min(user.expires_at),
        description: options.description.clone(),
    });
    records.put(user);
    Ok(())
}

pub fn revoke_api_token(records: &mut Records, id: &str) -> Result<(), ApiError> {
    let Some(mut user) = records.api_tokens().find(|(_, token)| token.id == id).map(|(user, _)| user.clone())
    else {
        let message = format!("there is no API token {}; see `hostler user token list`", quote(id));
        return Err(ApiError::new(ErrorCode::NotFound, message));
    };
    user.tokens.retain(|token| token.id != id);
    records.put(user);
    Ok(())
}

/// The token whose secret the caller knows, whether or not it has expired.
pub fn recognize_api_token<'a>(
    records: &'a Records,
    credential: &Credential,
) -> Option<(&'a User, &'a ApiToken)> {
    records.api_tokens().find(|(_, token)| token.id == credential.id && token.secret_hash == credential.hash)
}
