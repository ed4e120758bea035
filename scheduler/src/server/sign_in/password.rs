//! Hashes and verifies passwords, with Argon2id at the library's default cost: 19 MiB and two passes.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use hostler_api::wire::{ApiError, ErrorCode};
use hostler_model::value::Secret;
use unicode_normalization::UnicodeNormalization;

const FEWEST_CHARACTERS: usize = 12;
const MOST_CHARACTERS: usize = 256;

/// Keyboards differ in whether they send an accented letter as one character or as two.
fn normalized(password: &Secret) -> String {
    password.expose().nfkc().collect()
}

pub fn check_new(password: &Secret) -> Result<(), ApiError> {
    if !(FEWEST_CHARACTERS..=MOST_CHARACTERS).contains(&normalized(password).chars().count()) {
        let why = format!("a password has from {FEWEST_CHARACTERS} to {MOST_CHARACTERS} characters");
        return Err(ApiError::new(ErrorCode::Invalid, why));
    }
    Ok(())
}

pub fn hash(password: &Secret) -> Result<Secret, ApiError> {
    let hashed = Argon2::default()
        .hash_password_with_salt(normalized(password).as_bytes(), &rand::random::<[u8; 16]>());
    hashed.map(|own| Secret::new(own.to_string())).map_err(|error| ApiError::new(ErrorCode::Other, error))
}

/// It takes as long without a hash, so that its time does not tell who has a password.
pub fn is_right(password: &Secret, stored: Option<&Secret>) -> bool {
    let Some(stored) = stored else {
        drop(hash(password));
        return false;
    };
    Argon2::default().verify_password(normalized(password).as_bytes(), stored.expose()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_its_accents_are_sent() {
        let [composed, decomposed, other] =
            ["caf\u{e9}", "cafe\u{301}", "cafe"].map(|own| Secret::new(own.to_owned()));
        let stored = hash(&composed).unwrap();
        assert!(stored.expose().starts_with("$argon2id$v=19$m=19456,t=2,p=1$"));
        assert_eq!(
            [&composed, &decomposed, &other].map(|own| is_right(own, Some(&stored))),
            [true, true, false]
        );
        assert!(!is_right(&composed, None));
    }
}
