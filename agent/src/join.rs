//! Trades a token for this node's identity. The private key is made here and never leaves.

use hostler_api::durable::{self, FileError};
use hostler_api::tls::{self, Fingerprint};
use hostler_api::wire::{ErrorCode, JoinRequest, View};
use hostler_api::{ClientConfig, JoinToken};
use hostler_client::{Client, ClientError};
use hostler_drivers::Fault;
use hostler_drivers::volume::Account;
use hostler_model::node::Facts;
use hostler_model::value::{Id, Labels, Name, Secret, Taint};

use crate::observe::facts::{self, Machine};
use crate::{AgentError, Config, Folders, stored};

#[derive(Clone)]
pub struct JoinOptions {
    pub name: Name,
    pub id: Option<Id>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

/// This host's place in a cluster.
pub struct Member {
    pub id: Id,
    /// What the scheduler has warned of, if the host has joined just now.
    pub warnings: Vec<String>,
    client: Client,
}

impl Member {
    /// `None` if the host has never joined, or the cluster of `ca` has removed it.
    pub async fn find(ca: Fingerprint, folders: &Folders) -> Result<Option<Self>, AgentError> {
        let Some((credentials, id)) = stored::credentials(folders)? else { return Ok(None) };
        if Fingerprint::of_certificate(&credentials.ca)? != ca {
            return Err(AgentError::OtherCluster(folders.private()));
        }
        let member = Self { id, warnings: Vec::new(), client: Client::new(&credentials)? };
        match member.status().await {
            Err(error) if error.code() == Some(ErrorCode::Unauthenticated) => Ok(None),
            // Its agent renews a certificate that has expired.
            Err(error) if error.code() != Some(ErrorCode::Expired) => Err(error.into()),
            _ => Ok(Some(member)),
        }
    }

    /// The node, as the scheduler sees it.
    pub async fn status(&self) -> Result<View, ClientError> {
        self.client.node_status(self.id).await
    }
}

/// Joins a host that is not a [`Member`] yet.
pub async fn join(
    token: &JoinToken,
    options: JoinOptions,
    config: &Config,
    folders: &Folders,
) -> Result<Member, AgentError> {
    let _lock = durable::lock_folder(&folders.private()).map_err(|error| match error.cause.kind() {
        std::io::ErrorKind::WouldBlock => AgentError::StillRunning,
        _ => error.into(),
    })?;
    // The key is stored first. If the answer is lost, the same key lets the used token finish the join.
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
    let credentials =
        ClientConfig { servers: token.servers.clone(), ca: reply.ca, certificate: reply.certificate, key };
    credentials.save(&folders.identity())?;
    remove(&pending)?;
    Ok(Member { id: reply.id, warnings: reply.warnings, client: Client::new(&credentials)? })
}

/// Why this host cannot run guests until someone changes it, if that can be told without its agent.
pub fn lasting_fault(config: &Config) -> Option<Fault> {
    let checked =
        Account::named(&config.qemu_user).and_then(|_| Machine::glance(config)?.virtualization(config));
    checked.err().filter(|fault| fault.is_lasting())
}

/// The facts that can be seen without the agent. The agent reports the rest, and any fault, when it starts.
fn first_facts(token: &JoinToken, config: &Config, folders: &Folders) -> Facts {
    let mut facts = facts::fixed(config);
    facts.address = facts::address(config, &facts::resolve(&token.servers));
    facts.images = facts::image_folders(config, folders).names();

    if let Ok(machine) = Machine::glance(config) {
        machine.describe(config, facts::DiskSpace::free_in(folders), &mut facts);
    }
    facts
}
