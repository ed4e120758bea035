//! Keywords, which mean the same in any letter case and with `-`, `_` or a space between their parts.

use unicode_normalization::UnicodeNormalization;

/// Trims technical text and turns its full-width and other look-alike characters into ASCII.
pub(crate) fn plain(text: &str) -> String {
    if text.is_ascii() {
        return text.trim().to_owned();
    }
    let ascii = text.nfkc().filter_map(|c| match c {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{200b}' | '\u{2060}' | '\u{feff}' => None,
        c => Some(c),
    });
    ascii.collect::<String>().trim().to_owned()
}

/// The text without the spaces around it, and in normal form C.
pub(crate) fn tidy(text: &str) -> String {
    if text.is_ascii() { text.trim().to_owned() } else { text.trim().nfc().collect() }
}

/// The form in which two spellings of one keyword are equal.
pub fn fold(word: &str) -> String {
    let mut folded = plain(word);
    folded.retain(|c| !matches!(c, '-' | '_' | ' '));
    folded.make_ascii_lowercase();
    folded
}

/// Declares an enum of keywords. Each variant has its canonical spelling, then any synonyms.
macro_rules! keyword {
    ($(#[$meta:meta])* $type:ident, $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal $(| $synonym:literal)*,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $type {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const WORDS: &[&str] = &[$($word),+];
            pub const SYNONYMS: &[&str] = &[$($($synonym,)*)+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::problem::Invalid;

            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                use $crate::problem::{invalid, quote, suggest};
                use $crate::value::fold;
                $(if text == $word { return Ok(Self::$variant); })+
                let folded = fold(text);
                $(if [$word $(, $synonym)*].iter().any(|word| fold(word) == folded) {
                    return Ok(Self::$variant);
                })+
                invalid!("unknown {} {}; {}", $what, quote(text), suggest(text, Self::WORDS))
            }
        }
    };
}
pub(crate) use keyword;
