//! Creating, confirming and revoking users.

use hostler_api::wire::{ApiError, ErrorCode};
use hostler_model::value::Name;

use crate::records::{Key, Records, User};

/// The most that a certificate's common name can hold.
const NAME_BYTES: usize = 64;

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
