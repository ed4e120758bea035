//! Labels and taints, with Kubernetes' syntax.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keyword;
use crate::problem::{Invalid, invalid, quote};

pub type Labels = BTreeMap<String, String>;

const SYNTAX: &str =
    "at most 63 letters, digits, `-`, `_` and `.`, beginning and ending with a letter or digit";

/// Kubernetes' rule for a label's parts, widened to the letters of every script.
fn is_word(text: &str) -> bool {
    let letter = |c: char| c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c);
    text.chars().count() <= 63
        && text.starts_with(letter)
        && text.ends_with(letter)
        && text.chars().all(|c| letter(c) || matches!(c, '-' | '_' | '.'))
}

pub fn check_label_key(key: &str) -> Result<(), Invalid> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_word) && is_word(name),
        None => is_word(key),
    };
    if !valid {
        invalid!("{} is not a label key; use {SYNTAX}, after an optional `example.com/`", quote(key));
    }
    Ok(())
}

pub fn check_label_value(value: &str) -> Result<(), Invalid> {
    if !value.is_empty() && !is_word(value) {
        invalid!("{} is not a label value; use {SYNTAX}", quote(value));
    }
    Ok(())
}

/// Reads `key=value`.
pub fn parse_label(text: &str) -> Result<(String, String), Invalid> {
    let Some((key, value)) = text.split_once('=') else {
        invalid!("{} is not a label; write `key=value`", quote(text));
    };
    let (key, value) = (key.trim(), value.trim());
    check_label_key(key)?;
    check_label_value(value)?;
    Ok((key.to_owned(), value.to_owned()))
}

keyword! {
    /// What a taint does to a VM that does not tolerate it.
    Effect, "effect" {
        NoSchedule = "NoSchedule",
        PreferNoSchedule = "PreferNoSchedule",
        NoExecute = "NoExecute",
    }
}

/// A mark that keeps VMs off a node, written `key=value:Effect` or `key:Effect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    pub fn no_execute(key: &str) -> Self {
        Self { key: key.to_owned(), value: String::new(), effect: Effect::NoExecute }
    }

    /// A node has one taint for each key and effect.
    pub fn is_same(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_label_key(&self.key)?;
        check_label_value(&self.value)
    }
}

impl FromStr for Taint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((pair, effect)) = text.rsplit_once(':').filter(|(_, effect)| !effect.ends_with('-')) else {
            invalid!("{} is not a taint; write `key=value:NoSchedule`", quote(text));
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let taint =
            Self { key: key.trim().to_owned(), value: value.trim().to_owned(), effect: effect.parse()? };
        taint.check().map(|()| taint)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_read_as_they_print() {
        for text in ["gpu=true:NoSchedule", "example.com/maint:NoExecute"] {
            assert_eq!(text.parse::<Taint>().unwrap().to_string(), text);
        }
        for text in ["gpu", "gpu=true", "=x:NoSchedule", "gpu:Never", "a b:NoSchedule", "gpu:NoSchedule-"] {
            assert!(text.parse::<Taint>().is_err(), "{text}");
        }
    }

    #[test]
    fn labels_follow_kubernetes_in_any_script() {
        for text in ["a=b", "example.com/a=", "場所=東京", "स्थान=दिल्ली"] {
            assert!(parse_label(text).is_ok(), "{text}");
        }
        for text in ["a", "=b", "a=b,c", "/a=b", "a/b/c=d", "-a=b"] {
            assert!(parse_label(text).is_err(), "{text}");
        }
    }
}
