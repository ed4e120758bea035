//! Turns a file's bytes into text, as editors on any system save it.

use crate::limits;
use crate::problem::{Position, Problem};

/// Decodes UTF-8, or UTF-16 or UTF-32 of either byte order, and makes every line end in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > limits::BYTES {
        return Err(super::too_large(Position::START));
    }
    // Without a byte-order mark, the zero bytes of the first character tell the encoding, as in YAML 1.2.
    let (text, whole) = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => utf32(bytes, u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, _, ..] => utf32(bytes, u32::from_be_bytes),
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (valid.to_owned(), valid.len() == bytes.len())
        }
    };
    // Files joined with `cat` have a mark at the start of each part; DOS ends a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    if !whole {
        return Err(Problem::at(end_of(&text), "this is not UTF-8 or UTF-16 text; save the file as UTF-8"));
    }
    // The parser would take a NUL for the end of the file, and drop the rest in silence.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Problem::at(end_of(before), "the file holds a NUL character; remove it"));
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

/// Returns the text up to the first fault, and whether that is all of it.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (units, rest) = bytes.as_chunks();
    let text: String = char::decode_utf16(units.iter().copied().map(unit)).map_while(Result::ok).collect();
    let whole = rest.is_empty() && text.encode_utf16().count() == units.len();
    (text, whole)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> (String, bool) {
    let (units, rest) = bytes.as_chunks();
    let text: String = units.iter().copied().map(unit).map_while(char::from_u32).collect();
    let whole = rest.is_empty() && text.chars().count() == units.len();
    (text, whole)
}

fn end_of(text: &str) -> Position {
    let last = text.rsplit('\n').next().unwrap_or_default();
    Position { line: text.matches('\n').count() + 1, column: last.chars().count() + 1 }
}
