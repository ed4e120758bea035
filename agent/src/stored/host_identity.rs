//! Tells this host from another that has a copy of its state folder.
//!
//! The folder records two fingerprints of the host that the scheduler last accepted, and either shows that it is still
//! that host. One is of the very folder on the very machine, and outlasts a new host name. The other is of the installed
//! system, and outlasts a move of the folder to another disk.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use hostler_api::durable::{self, FileError};
use hostler_api::wire::HostClaim;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use crate::Folders;

const SMBIOS_UUID: &str = "/sys/class/dmi/id/product_uuid";
const MACHINE_ID: &str = "/etc/machine-id";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    node: Id,
    /// `None` once the scheduler has refused this host.
    host: Option<Id>,
    folder: Id,
    system: Id,
}

#[derive(Clone)]
pub struct HostIdentity {
    folders: Folders,
    /// What the folder records once this host is accepted.
    accepted: Record,
    pub claim: HostClaim,
}

fn fingerprint(signs: &[Vec<u8>]) -> Id {
    let digest = ring::digest::digest(&ring::digest::SHA256, &signs.join(&0));
    Id::from_random(digest.as_ref().iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte)))
}

impl HostIdentity {
    /// A folder without a record is taken for this host's own.
    pub fn of(folders: &Folders, node: Id) -> Result<Self, FileError> {
        let private = folders.private();
        let read = |path| std::fs::read(path).unwrap_or_default();
        let found = private.metadata().map_err(FileError::of("read", &private))?;
        let made = found.created().ok().and_then(|made| made.duration_since(std::time::UNIX_EPOCH).ok());
        let folder = fingerprint(&[
            read(SMBIOS_UUID),
            format!("{} {}", found.ino(), made.unwrap_or_default().as_nanos()).into(),
        ]);
        let names = [nix::unistd::gethostname().unwrap_or_default(), private.into()]
            .map(OsString::into_encoded_bytes);
        let system = fingerprint(&[[read(SMBIOS_UUID), read(MACHINE_ID)], names].concat());

        let stored = Self::stored(folders).filter(|record| record.node == node);
        let own = stored
            .filter(|record| record.folder == folder || record.system == system)
            .and_then(|record| record.host);
        let claim = HostClaim { id: own.unwrap_or(folder), is_copy: stored.is_some() && own.is_none() };
        Ok(Self {
            folders: folders.clone(),
            accepted: Record { node, host: Some(claim.id), folder, system },
            claim,
        })
    }

    fn stored(folders: &Folders) -> Option<Record> {
        serde_json::from_slice(&std::fs::read(folders.host()).ok()?).ok()
    }

    /// Stores the scheduler's answer, so that the host goes by it after a reboot even without the scheduler.
    pub fn record(&self, is_accepted: bool) -> Result<(), FileError> {
        let record = Record { host: self.accepted.host.filter(|_| is_accepted), ..self.accepted };
        let path = self.folders.host();
        if Self::stored(&self.folders) == Some(record) {
            return Ok(());
        }
        let bytes =
            serde_json::to_vec(&record).map_err(|error| FileError::of("write", &path)(error.into()))?;
        durable::write_private(&path, &bytes)
    }
}
