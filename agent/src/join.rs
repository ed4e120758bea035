//! Trades a token for this node's identity. The private key is made here and never leaves.

use std::time::Duration;

use hostler_api::durable::{self, FileError};
use hostler_api::tls::{self, Fingerprint};
use hostler_api::wire::{ErrorCode, JoinRequest};
use hostler_api::{Client, ClientConfig, JoinToken};
use hostler_drivers::vm::Libvirt;
use hostler_model::node::Facts;
use hostler_model::value::{Id, Labels, Name, Secret, Taint};

use crate::daemon::{AgentError, identity};
use crate::facts::{self, Machine};

use crate::{Config, Folders};

pub struct JoinOptions {
    pub name: Name,
    pub id: Option<Id>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

pub struct Joined {
    pub id: Id,
    /// It was a member before, and nothing was changed.
    pub already: bool,
}

pub async fn join(
    token: &JoinToken,
    options: JoinOptions,
    config: &Config,
    folders: &Folders,
) -> Result<Joined, AgentError> {
    if let Some((credentials, id)) = identity(folders)? {
        if Fingerprint::of_certificate(&credentials.ca)? != token.ca {
            return Err(AgentError::OtherCluster(folders.private()));
        }
        match Client::new(&credentials)?.assignment(id, u64::MAX, Duration::ZERO).await {
            Err(error) if error.code() == Some(ErrorCode::Unauthenticated) => {}
            // Its agent renews it.
            Err(error) if error.code() == Some(ErrorCode::Expired) => {
                return Ok(Joined { id, already: true });
            }
            answer => return Ok(answer.map(|_| Joined { id, already: true })?),
        }
    }
    let _lock = durable::lock_folder(&folders.private()).map_err(|error| match error.cause.kind() {
        std::io::ErrorKind::WouldBlock => AgentError::StillRunning,
        _ => error.into(),
    })?;
    // Stored first: if the answer is lost, the same key lets the used token finish the join.
    let pending = folders.private().join("joining.key");
    let key = durable::read(&pending)?.map_or_else(tls::generate_key, |key| Ok(Secret::new(key)))?;
    durable::write_private(&pending, key.expose().as_bytes())?;

    let request = JoinRequest {
        name: options.name,
        id: options.id,
        signing_request: tls::signing_request(&key)?,
        labels: options.labels,
        taints: options.taints,
        facts: first_facts(token, config, folders),
    };
    let reply = Client::join(token, &request).await?;
    if Fingerprint::of_certificate(&reply.ca)? != token.ca {
        return Err(tls::TlsError::new("the scheduler sent another CA than the token names").into());
    }
    let remove = |path: &std::path::Path| {
        durable::ignore_missing(std::fs::remove_file(path)).map_err(FileError::of("remove", path))
    };
    // An assignment from an earlier membership would make the new ones look foreign.
    remove(&folders.desired())?;
    ClientConfig { servers: token.servers.clone(), ca: reply.ca, certificate: reply.certificate, key }
        .save(&folders.identity())?;
    remove(&pending)?;
    Ok(Joined { id: reply.id, already: false })
}

/// As much as can be seen now. The agent reports the rest, and any fault, when it starts.
fn first_facts(token: &JoinToken, config: &Config, folders: &Folders) -> Facts {
    let mut facts = facts::fixed(config);
    facts.address = facts::address(config, &facts::resolve(&token.servers));
    facts.images = facts::image_folders(config, folders).names();

    if let Ok(host) = Libvirt::new(&config.libvirt_uri).host_without_threads() {
        Machine { host, disk: facts::disk_size(folders), bridges: Default::default() }
            .describe(config, &mut facts);
    }
    facts
}
