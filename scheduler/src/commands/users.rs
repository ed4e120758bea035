//! Creating, confirming and revoking users, and their API tokens.

use hostler_api::wire::{ApiError, ErrorCode, NewApiToken, Role};
use hostler_model::problem::quote;
use hostler_model::value::Name;

use super::Credential;
use super::join::check_description;
use crate::clock::Timestamp;
use crate::records::{ApiToken, Key, Records, User};

/// The most that a certificate's common name can hold.
const NAME_BYTES: usize = 64;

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
    if let Some(project) = &user.project {
        let invalid = |why| Err(ApiError::new(ErrorCode::Invalid, why));
        if user.role == Role::Admin {
            return invalid("an admin cannot be confined to a project; choose the role operator");
        }
        if project.is_default() {
            return invalid(
                "the project `default` holds what the cluster shares, so nobody can be confined to it; leave out --project",
            );
        }
        records.need_project(project)?;
    }
    if records.user(&user.name).is_some() {
        return Err(ApiError::new(
            ErrorCode::Refused,
            format!("there is a user \"{name}\" already; revoke it first, or choose another name"),
        ));
    }
    records.put(user.clone());
    Ok(())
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

pub fn revoke_user(records: &mut Records, name: &Name) -> Result<(), ApiError> {
    need_user(records, name)?;
    records.remove(Key::User(name.clone()));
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
    let mut user = need_user(records, &options.user)?.clone();
    user.tokens.retain(|token| token.expires_at > now);
    if user.expires_at <= now {
        return refused(format!("user \"{}\" has expired; revoke it, and create it again", user.name));
    }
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
