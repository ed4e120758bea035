//! Checksums, as people paste them and as distributions list them.

use serde::{Deserialize, Serialize};

use crate::problem::{Invalid, invalid, list, quote};
use crate::value::plain;

/// A digest in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checksum {
    Sha256(String),
    Sha512(String),
}

/// One line of a list: a digest, with its algorithm and its file where the line names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChecksumLine<'a> {
    pub algorithm: Option<&'a str>,
    pub file: Option<&'a str>,
    pub digest: &'a str,
}

impl<'a> ChecksumLine<'a> {
    /// Reads BSD's `SHA256 (FILE) = HEX`, GNU's `HEX  FILE`, `sha256:HEX`, and bare hex.
    pub fn read(line: &'a str) -> Option<Self> {
        let line = line.trim().trim_start_matches('\u{feff}');
        let checked = |own: Self| {
            Some(own).filter(|own| {
                !own.digest.is_empty() && own.digest.bytes().all(|digit| digit.is_ascii_hexdigit())
            })
        };
        let gnu = || {
            let (digest, file) = line
                .split_once(char::is_whitespace)
                .map_or((line, None), |(digest, file)| (digest, Some(file)));
            checked(Self {
                algorithm: None,
                file: file.map(|file| file.trim_start().trim_start_matches('*')),
                digest,
            })
        };
        let bsd = || {
            let (algorithm, rest) = line.split_once('(')?;
            let (file, digest) = rest.rsplit_once('=')?;
            let file = file.trim_end().strip_suffix(')')?;
            checked(Self { algorithm: Some(algorithm.trim()), file: Some(file), digest: digest.trim() })
        };
        let prefixed = || {
            let (algorithm, digest) = line.split_once(':')?;
            checked(Self { algorithm: Some(algorithm), file: None, digest: digest.trim() })
        };
        gnu().or_else(bsd).or_else(prefixed)
    }

    /// `None` for another algorithm, even one whose digests are as long.
    fn checksum(self) -> Option<Checksum> {
        let checksum = match self.digest.len() {
            64 => Checksum::Sha256(self.digest.to_ascii_lowercase()),
            128 => Checksum::Sha512(self.digest.to_ascii_lowercase()),
            _ => return None,
        };
        let named =
            self.algorithm.map(|name| name.to_ascii_lowercase().replace("sha2-", "sha").replace('-', ""));
        named.is_none_or(|name| name == checksum.algorithm()).then_some(checksum)
    }
}

impl Checksum {
    pub const UNKNOWN: Self = Self::Sha256(String::new());

    pub fn algorithm(&self) -> &'static str {
        match self {
            Self::Sha256(_) => "sha256",
            Self::Sha512(_) => "sha512",
        }
    }

    pub fn digest(&self) -> &str {
        let (Self::Sha256(digest) | Self::Sha512(digest)) = self;
        digest
    }

    /// What a node calls the image in its cache. Whatever the digest holds, this is a plain file name.
    pub fn file_name(&self) -> String {
        format!("{}-{}", self.algorithm(), self.digest().replace(|c: char| !c.is_ascii_hexdigit(), ""))
    }

    /// Reads a checksum of so many hex digits, alone or in a line of a list.
    pub fn stated(text: &str, digits: usize) -> Result<Self, Invalid> {
        let text = plain(text);
        let line = ChecksumLine::read(&text)
            .filter(|line| line.digest.len() == digits && !text.trim().contains('\n'));
        match line.and_then(ChecksumLine::checksum) {
            Some(checksum) => Ok(checksum),
            None => invalid!("{} is not this kind of checksum; give its {digits} hex digits", quote(&text)),
        }
    }

    /// Finds the checksum of a file in a published list. Any signature around the list is skipped, and is not checked.
    pub fn listed(text: &str, file: &str) -> Result<Self, String> {
        let signed = text.split_once("-----BEGIN PGP SIGNED MESSAGE-----").map_or(text, |(_, signed)| signed);
        let lines = signed.lines().take_while(|line| !line.starts_with("-----BEGIN PGP SIGNATURE"));
        let entries: Vec<_> = lines
            .filter_map(ChecksumLine::read)
            .filter_map(|line| Some((line.file, line.checksum()?)))
            .collect();
        // A list that is about one file need not name it.
        let is_meant = |name: Option<&str>| {
            name.map_or(entries.len() == 1, |name| name.rsplit('/').next() == Some(file))
        };
        let mut found: Vec<_> =
            entries.iter().filter(|(name, _)| is_meant(*name)).map(|(_, checksum)| checksum).collect();
        found.sort();
        found.dedup();
        match found[..] {
            [checksum] | [checksum @ Self::Sha256(_), Self::Sha512(_)] => Ok(checksum.clone()),
            [] if entries.is_empty() => Err("it lists no SHA-256 or SHA-512 checksums".to_owned()),
            [] => {
                let names = entries.iter().filter_map(|(name, _)| *name).take(3).map(quote);
                Err(format!("it does not list {}, though it lists such as {}", quote(file), list(names)))
            }
            _ => {
                Err(format!("it lists several checksums for {}; give the right one as `sha256`", quote(file)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_line_means_its_digest() {
        let hex = "aB".repeat(32);
        let expected = Ok(Checksum::Sha256("ab".repeat(32)));
        for text in [
            hex.clone(),
            format!("sha256:{hex}"),
            format!("{hex}  disk (1).img\n"),
            format!("SHA256 (a=b.img) = {hex}"),
        ] {
            assert_eq!(Checksum::stated(&text, 64).map_err(|why| why.to_string()), expected, "{text}");
        }
        for text in [hex[2..].to_owned(), format!("blake3:{hex}"), format!("{hex}  a\n{hex}  b")] {
            assert!(Checksum::stated(&text, 64).is_err(), "{text}");
        }
    }

    #[test]
    fn each_form_of_list_is_read() {
        let (own, other) = ("1".repeat(64), "2".repeat(64));
        let signed = |body: &str| {
            format!(
                "{other}  a.xz\n-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{body}\n-----BEGIN PGP SIGNATURE-----\n{other}  a.xz\n"
            )
        };
        for text in [
            format!("{other}  b.xz\r\n{own} *a.xz\r\n"),
            format!("\u{feff}{own}  ./_out/a.xz\n{other}  not-a.xz"),
            format!("MD5 (a.xz) = {}\nSHA3-256 (a.xz) = {other}\nSHA2-256(a.xz)= {own}", "3".repeat(32)),
            signed(&format!("# a.xz: 12 bytes\nSHA256 (a.xz) = {own}")),
            format!("# SHA512 HASH\n{}  a.xz\n{own}  a.xz", "4".repeat(128)),
            format!("{own}\n"),
        ] {
            assert_eq!(Checksum::listed(&text, "a.xz"), Ok(Checksum::Sha256(own.clone())), "{text}");
        }
        for (text, why) in [
            ("<html>".to_owned(), "lists no"),
            (format!("{own}  b.xz"), "does not list"),
            (format!("{own}  arm/a.xz\n{other}  x86/a.xz"), "several"),
        ] {
            assert!(Checksum::listed(&text, "a.xz").unwrap_err().contains(why), "{text}");
        }
    }
}
