//! Why work in a repository has failed. No message holds a secret.

use rustic_core::RusticError;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The storage is full, cannot be reached, or refuses.
    #[error("{0}")]
    Storage(String),
    #[error("the password is wrong")]
    WrongPassword,
    /// What is at the repository's place is not what should be there.
    #[error("{0}")]
    NotTheRepository(String),
    #[error("it is locked by {0}")]
    Locked(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Damaged(String),
    /// The caller has stopped the work, or one of its disks has failed.
    #[error("{0}")]
    Stopped(String),
}

impl Error {
    /// Whether trying again would fail in the same way, until someone changes something.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::WrongPassword | Self::NotFound(_) | Self::Damaged(_) => true,
            Self::Storage(_) | Self::NotTheRepository(_) | Self::Locked(_) | Self::Stopped(_) => false,
        }
    }

    /// The library's message, on one line.
    pub(crate) fn text_of(error: &RusticError) -> String {
        let text = error.display_log();
        let first = text.trim_start_matches("Error: ").split(" (kind: ").next().unwrap_or_default();
        first.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
