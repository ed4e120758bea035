//! Why a driver could not do its work.

use std::fmt::Display;

use hostler_model::value::ByteSize;
use serde::{Deserialize, Serialize};

/// The message names the action, the object and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub message: String,
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Trying again may work.
    Passing,
    /// Another QEMU holds the lock on a disk. Trying again works once it lets go, however long that takes.
    Locked,
    /// Trying again will not help until someone changes the spec or the host.
    Lasting,
    /// It is a lasting fault, which this much room in the pool would mend.
    NeedsRoom(ByteSize),
}

impl Fault {
    pub fn passing(message: impl Display) -> Self {
        Self { message: message.to_string(), kind: FaultKind::Passing }
    }

    pub fn locked(message: impl Display) -> Self {
        Self { message: message.to_string(), kind: FaultKind::Locked }
    }

    pub fn lasting(message: impl Display) -> Self {
        Self { message: message.to_string(), kind: FaultKind::Lasting }
    }

    pub fn needs_room(room: ByteSize, message: impl Display) -> Self {
        Self { message: message.to_string(), kind: FaultKind::NeedsRoom(room) }
    }

    pub fn lasting_if(is_lasting: bool, message: impl Display) -> Self {
        if is_lasting { Self::lasting(message) } else { Self::passing(message) }
    }

    pub fn is_lasting(&self) -> bool {
        matches!(self.kind, FaultKind::Lasting | FaultKind::NeedsRoom(_))
    }

    /// The same fault, with the name of what has failed before its message.
    pub fn of(&self, what: impl Display) -> Self {
        Self { message: format!("{what}: {}", self.message), kind: self.kind }
    }

    /// Puts a program's or a library's output on one line of bounded length.
    pub(crate) fn one_line(text: &str) -> String {
        text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(600).collect()
    }
}
