//! What comes back from one try of a step.

use serde::{Deserialize, Serialize};

use hostler_client::mask;

/// How much of a body a failure shows.
const SHOWN: usize = 2_000;

/// A `once` step's journal holds this, so add fields with defaults.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// HTTP's, or a program's exit status.
    pub status: i64,
    pub headers: Vec<(String, String)>,
    /// A response's, or a program's standard output. For the other steps, what they yield, as JSON.
    pub body: String,
    /// The body was not UTF-8, so its invalid bytes have been replaced.
    pub is_garbled: bool,
    /// What a program wrote to standard error, if that has not been shown.
    #[serde(skip)]
    pub errors: String,
}

pub struct TryFailure {
    pub why: String,
    pub reply: Option<Box<Reply>>,
    /// It may have taken effect, and there is no telling.
    pub is_unclear: bool,
}

impl TryFailure {
    pub fn clear(why: impl std::fmt::Display) -> Self {
        Self { why: why.to_string(), reply: None, is_unclear: false }
    }

    pub fn unclear(why: impl std::fmt::Display) -> Self {
        Self { is_unclear: true, ..Self::clear(why) }
    }

    pub fn with(self, reply: Reply) -> Self {
        Self { reply: Some(Box::new(reply)), ..self }
    }
}

impl Reply {
    pub fn new(status: i64, body: Vec<u8>) -> Self {
        match String::from_utf8(body) {
            Ok(body) => Self { status, body, ..Self::default() },
            Err(error) => Self {
                status,
                body: String::from_utf8_lossy(error.as_bytes()).into_owned(),
                is_garbled: true,
                ..Self::default()
            },
        }
    }

    /// Indented, each line after a line break. It is masked before it is cut, so that no half of a secret is left.
    pub fn excerpt(&self) -> String {
        let part = |text: &str| {
            let text = mask::text(text.trim());
            let head: String = text.chars().take(SHOWN).collect();
            let more =
                (head.len() < text.len()).then(|| format!("… and {} more bytes", text.len() - head.len()));
            head.lines().chain(more.as_deref()).map(|line| format!("\n  | {line}")).collect::<String>()
        };
        part(&self.body) + &part(&self.errors)
    }
}
