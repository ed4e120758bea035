//! The forms in which text can stand inside other syntax and add nothing to it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Escapes text for any part of a URL, or of a form.
pub fn url(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// For an element or an attribute. A parser would change white space that was left as it is.
pub fn xml(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\'' => escaped += "&apos;",
            '\t' | '\n' | '\r' => escaped += &format!("&#{};", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped
}

/// For a string of JSON or JSONPath, in either kind of quotes. Outside quotes, it is no operator.
pub fn quoted(text: &str) -> String {
    let unit = |unit: u16| match char::from_u32(unit.into()).filter(char::is_ascii_alphanumeric) {
        Some(c) => c.to_string(),
        None => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}
