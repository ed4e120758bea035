//! What the agent keeps in its state folder.

mod desired;
mod host_identity;
pub(crate) mod image_cache;
mod ledger;
mod overlay_key;
pub(crate) mod serial_log;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use hostler_api::ClientConfig;
use hostler_api::tls::{Identity, Subject};
use hostler_drivers::Fault;
use hostler_model::value::Id;

pub use desired::{Desired, FORMAT, Ignored, Unclaimed, holdings};
pub(crate) use host_identity::HostIdentity;
pub use ledger::Entry;
pub(crate) use ledger::Ledger;
pub(crate) use overlay_key::overlay_key;

use crate::{AgentError, Folders};

/// The node's credentials and id, if it has joined.
pub(crate) fn credentials(folders: &Folders) -> Result<Option<(ClientConfig, Id)>, AgentError> {
    let Some(credentials) = ClientConfig::load(&folders.identity())? else { return Ok(None) };
    match Identity::from_pem(&credentials.certificate) {
        Some(Identity { subject: Subject::Node(id), .. }) => Ok(Some((credentials, id))),
        _ => Err(AgentError::NotANode(folders.identity())),
    }
}

/// QEMU must be able to pass through a VM's folder, to its UEFI variables and its seed. The files in it are private.
pub(crate) fn make_vm_folder(folder: &Path) -> Result<(), Fault> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o711).create(folder);
    made.map_err(|error| Fault::passing(format!("cannot create {}: {error}", folder.display())))
}
