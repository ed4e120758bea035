//! The name of a project.

use std::fmt;
use std::str::FromStr;

use super::{Name, Reference, serde_as_text};
use crate::problem::{Invalid, invalid, quote};

const LONGEST: usize = 63;

/// The default value is the project `default`, which always exists and sorts first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProjectName(Option<Name>);

impl ProjectName {
    pub const DEFAULT: &Self = &Self(None);
    const DEFAULT_NAME: &str = "default";

    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }

    pub fn as_str(&self) -> &str {
        self.0.as_ref().map_or(Self::DEFAULT_NAME, Name::as_str)
    }

    /// The name of the project's own resource.
    pub fn to_name(&self) -> Name {
        self.0.clone().unwrap_or_else(|| Name::known(Self::DEFAULT_NAME))
    }

    /// The project that a resource of `type: project` with this name is about.
    pub fn of(name: &Name) -> Self {
        Self(Some(name.clone()).filter(|name| name.as_str() != Self::DEFAULT_NAME))
    }
}

impl FromStr for ProjectName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = |name: &Name| {
            name.as_str().chars().count() <= LONGEST
                && name.as_str().chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        match text.parse()? {
            Reference::Name(name) if is_plain(&name) => Ok(Self::of(&name)),
            _ => invalid!(
                "{} cannot name a project; use up to {LONGEST} letters, digits, `-` and `_`, and no UUID",
                quote(text)
            ),
        }
    }
}

impl fmt::Display for ProjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

serde_as_text!(ProjectName);
