//! Turns a file's bytes into text, as editors on any system save it.

use crate::limits;
use crate::problem::{Position, Problem};

/// Decodes UTF-8, or UTF-16 or UTF-32 of either byte order, and makes every line end in `\n`.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Problem> {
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
    Ok(text)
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
