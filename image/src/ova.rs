//! An OVA: a tar of a VM's description, its disks, and a manifest of their checksums.

use std::collections::BTreeMap;
use std::io::{self, Read};

use hostler_model::kinds::volume::ChecksumLine;
use hostler_model::problem::quote;
use ring::digest;

use crate::member::check_name;
use crate::ovf::Machine;
use crate::{Slice, refused};

const MOST_MEMBERS: usize = 256;
/// The most bytes in the description, and in the manifest.
const LONGEST_TEXT: u64 = 4 << 20;

pub struct Ova {
    members: BTreeMap<String, Slice>,
}

impl Ova {
    pub fn open(file: Slice) -> io::Result<Self> {
        let is_no_ova =
            |_| refused("is no OVA, or has been cut short; pack an .ovf and its files with `tar -cf`");
        let mut members = BTreeMap::new();
        let mut archive = tar::Archive::new(file.clone());
        // A long name is a member of its own, which would be read into memory whatever its length.
        for entry in archive.entries_with_seek()?.raw(true) {
            let entry = entry.map_err(is_no_ova)?;
            if !entry.header().entry_type().is_file() && entry.size() > LONGEST_TEXT {
                return Err(refused("holds a member that is no plain file"));
            }
        }
        for entry in tar::Archive::new(file.clone()).entries_with_seek()?.take(MOST_MEMBERS) {
            let entry = entry.map_err(is_no_ova)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            check_name(&name)?;
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let member = Slice::new(file.file.clone(), file.offset + entry.raw_file_position(), entry.size());
            if member.offset.saturating_add(member.length) > file.offset + file.length {
                return Err(refused("is damaged: it has been cut short; copy it again"));
            }
            let name = name.rsplit('/').next().unwrap_or_default().to_owned();
            if !name.starts_with("._") && members.insert(name.clone(), member).is_some() {
                return Err(refused(format!("holds {} twice", quote(&name))));
            }
        }
        Ok(Self { members })
    }

    /// Only a plain name can be that of a member, so no description leads to another file.
    pub fn member(&self, name: &str) -> io::Result<Slice> {
        let decoded = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
        let found =
            [name, &decoded].into_iter().find_map(|name| self.members.get(name.trim_start_matches("./")));
        found.cloned().ok_or_else(|| refused(format!("names the file {}, which is not in it", quote(name))))
    }

    fn text(&self, suffix: &str) -> io::Result<Option<String>> {
        let mut found = self.members.iter().filter(|(name, _)| name.to_lowercase().ends_with(suffix));
        let Some((_, member)) = found.next() else { return Ok(None) };
        if found.next().is_some() || member.length > LONGEST_TEXT {
            return Err(refused(format!("holds several {suffix} files, or one of over 4 MiB")));
        }
        let mut bytes = Vec::new();
        member.clone().read_to_end(&mut bytes)?;
        Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
    }

    pub fn machine(&self) -> io::Result<Machine> {
        let text = self
            .text(".ovf")?
            .ok_or_else(|| refused("holds no .ovf; use `hostler volume import` for a disk alone"))?;
        Machine::read(&text).map_err(refused)
    }

    /// Checks each file that the manifest lists, and that it lists each of `needed`. Returns whether there is a manifest.
    pub fn check_manifest(&self, needed: &[&str]) -> io::Result<bool> {
        let Some(text) = self.text(".mf")? else { return Ok(false) };
        let mut checked = Vec::new();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let unreadable =
                || refused(format!("has a manifest with the line {}, which is no checksum", quote(line)));
            let ChecksumLine { file, digest: expected, .. } =
                ChecksumLine::read(line).ok_or_else(unreadable)?;
            let (file, algorithm) = match (file, expected.len()) {
                (Some(file), 40) => (file, &digest::SHA1_FOR_LEGACY_USE_ONLY),
                (Some(file), 64) => (file, &digest::SHA256),
                (Some(file), 128) => (file, &digest::SHA512),
                _ => return Err(unreadable()),
            };
            let member = self.member(file)?;
            if checked.contains(&member.offset) {
                return Err(refused(format!("has a manifest that lists {} twice", quote(file))));
            }
            checked.push(member.offset);
            if !sum(member, algorithm)?.eq_ignore_ascii_case(expected) {
                return Err(refused(format!(
                    "is damaged: {} differs from its manifest; copy it again",
                    quote(file)
                )));
            }
        }
        for file in needed {
            if !checked.contains(&self.member(file)?.offset) {
                return Err(refused(format!("has a manifest that leaves out {}", quote(file))));
            }
        }
        Ok(true)
    }
}

fn sum(mut member: Slice, algorithm: &'static digest::Algorithm) -> io::Result<String> {
    let (mut context, mut buffer) = (digest::Context::new(algorithm), vec![0; 1 << 20]);
    loop {
        match member.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            read => context.update(&buffer[..read]),
        }
    }
}
