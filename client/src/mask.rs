//! Makes text safe to show: it hides the secrets that this process has learnt, and disarms control characters.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hostler_model::document::text_of;
use hostler_model::problem::{is_unprintable, quote};
use serde_json::Value;

use crate::escape;

pub const MASK: &str = "***";
/// A shorter line of a longer secret, such as `}`, gives nothing away.
const TELLING: usize = 4;

static FORMS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn forms() -> MutexGuard<'static, BTreeSet<String>> {
    FORMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on the secret is masked: whole and line by line, and as JSON, XML, a URL or a message would spell it.
pub fn hide(secret: &Value) {
    let text = match secret {
        Value::Array(items) => return items.iter().for_each(hide),
        Value::Object(entries) => return entries.values().for_each(hide),
        Value::Null => return,
        scalar => text_of(scalar),
    };
    let lines = text.lines().map(str::trim).filter(|line| line.len() >= TELLING);
    // A URL is shown without its query.
    let url = reqwest::Url::parse(text.trim())
        .ok()
        .filter(|url| url.has_host())
        .map(|url| url.origin().ascii_serialization() + url.path());
    for part in lines.chain([text.trim()]).chain(url.as_deref()).filter(|part| !part.is_empty()) {
        let json = Value::from(part).to_string();
        let json = &json[1..json.len() - 1];
        let wide = |c: char| if c.is_ascii() { c.to_string() } else { escape::quoted(&c.to_string()) };
        let (url, shown) = (escape::url(part), quote(part));
        forms().extend([
            part.to_owned(),
            json.to_owned(),
            json.replace('/', "\\/"),
            json.chars().map(wide).collect(),
            escape::xml(part),
            part.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            url.replace("%20", "+"),
            url,
            shown[1..shown.len() - 1].to_owned(),
        ]);
    }
}

pub fn is_needed() -> bool {
    !forms().is_empty()
}

/// Secrets that overlap or touch become one mask.
pub fn text(text: &str) -> String {
    let forms = forms();
    let mut found: Vec<_> = forms
        .iter()
        .flat_map(|form| text.match_indices(form.as_str()).map(|(at, form)| (at, at + form.len())))
        .collect();
    found.sort_unstable();
    let mut masked = String::new();
    let mut done = 0;
    for (start, end) in found {
        if start > done || masked.is_empty() {
            masked.extend([&text[done..start], MASK]);
        }
        done = done.max(end);
    }
    masked + &text[done..]
}

/// Masks inside each scalar, so that the whole is still valid whatever a secret holds.
pub fn value(shown: Value) -> Value {
    match shown {
        Value::Array(items) => items.into_iter().map(value).collect(),
        Value::Object(entries) => entries
            .into_iter()
            .map(|(key, shown)| {
                (
                    if key.len() < TELLING || !forms().contains(&key) { key } else { MASK.to_owned() },
                    value(shown),
                )
            })
            .collect(),
        Value::String(shown) => text(&shown).into(),
        Value::Null => Value::Null,
        scalar if forms().contains(&scalar.to_string()) => MASK.into(),
        scalar => scalar,
    }
}

/// Text from a user, a node or a guest must not be able to drive the terminal, or to reorder a line.
pub fn printable(text: &str) -> String {
    // The secrets are masked first, since one that had been changed would not be recognized.
    self::text(text).replace(|c: char| is_unprintable(c) && !matches!(c, '\n' | '\t'), " ")
}

/// A message of several lines as one, for a table or a progress line.
pub fn one_line(text: &str) -> String {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(text).lines().map(words).collect::<Vec<_>>().join("; ")
}
