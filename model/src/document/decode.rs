//! Turns a file's bytes into text, as editors on any system save it.

use crate::limits;
use crate::problem::{Position, Problem};

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and makes every line end in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > limits::BYTES {
        return Err(super::too_large(Position::START));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Files joined with `cat` have a mark at the start of each part; DOS ends a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    if is_malformed {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(Problem::at(end_of(valid), "this is not UTF-8 or UTF-16 text; save the file as UTF-8"));
    }
    // The parser would take a NUL for the end of the file, and drop the rest in silence.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Problem::at(
            end_of(before),
            "the file holds a NUL character; save it as UTF-8, or remove that",
        ));
    }
    Ok(if text.contains(is_odd_space) { with_plain_spaces(&text) } else { text })
}

/// A no-break or an ideographic space, as web pages and input methods produce.
fn is_odd_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii()
}

/// Makes the spaces that give a line its structure plain: those before its key, and those after the colon.
/// Values stay as typed, and so does all of a block scalar but its indentation.
fn with_plain_spaces(text: &str) -> String {
    let mut tidy = String::with_capacity(text.len());
    // The column of the key whose block scalar this is, and the scalar's own indentation once it is known.
    let mut block: Option<(usize, Option<usize>)> = None;
    for line in text.split_inclusive('\n') {
        let indentation = line.chars().take_while(|c| c.is_whitespace()).count();
        block = block.filter(|(key, _)| indentation > *key || line.trim().is_empty());
        let structure = match &mut block {
            Some(_) if line.trim().is_empty() => 0,
            Some((_, own)) => *own.get_or_insert(indentation),
            None => {
                let content = line.trim_start_matches(|c: char| c.is_whitespace() || c == '-');
                let after_key = content.trim_start_matches(|c: char| !c.is_whitespace());
                let word = &content[..content.len() - after_key.len()];
                let has_key = word.ends_with(':') && !word.contains(['"', '\'']);
                let value = if has_key { after_key.trim_start() } else { content };
                let before = |rest: &str| line[..line.len() - rest.len()].chars().count();
                if value.starts_with(['|', '>']) {
                    block = Some((if has_key { before(content) } else { indentation }, None));
                }
                before(value)
            }
        };
        let plain = |(column, c)| if column < structure && is_odd_space(c) { ' ' } else { c };
        tidy.extend(line.chars().enumerate().map(plain));
    }
    tidy
}

fn end_of(text: &str) -> Position {
    let last = text.rsplit('\n').next().unwrap_or_default();
    Position { line: text.matches('\n').count() + 1, column: last.chars().count() + 1 }
}
