//! Why a driver could not do its work.

use std::fmt::Display;

/// Names the action, the object and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub message: String,
    /// Trying again will not help until someone changes the spec or the host.
    pub lasting: bool,
}

impl Fault {
    pub fn passing(message: impl Display) -> Self {
        Self { message: message.to_string(), lasting: false }
    }

    pub fn lasting(message: impl Display) -> Self {
        Self { message: message.to_string(), lasting: true }
    }

    /// The same fault, as that of something that depends on `what`.
    pub fn of(&self, what: impl Display) -> Self {
        Self { message: format!("{what}: {}", self.message), lasting: self.lasting }
    }

    /// A program's or a library's output on one line of bounded length.
    pub(crate) fn one_line(text: &str) -> String {
        text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(600).collect()
    }
}
