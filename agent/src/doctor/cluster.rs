//! Certificates, and the way to the scheduler.

use std::time::{Duration, SystemTime};

use hostler_api::tls::{Identity, Subject};
use hostler_api::wire::{Collection, Phase};
use hostler_api::{Client, ClientConfig, ClientError};
use hostler_drivers::Fault;

use super::Finding;
use crate::daemon::identity;
use crate::{AgentError, Folders};

pub async fn membership(folders: &Folders) -> Vec<Finding> {
    match identity(folders).and_then(|found| found.ok_or(AgentError::NotJoined)) {
        Ok((credentials, _)) => access("node", &credentials).await,
        Err(error) => {
            let matters = !matches!(error, AgentError::NotJoined);
            let remedy = "move that file away, and join again";
            vec![Finding::new("node", Err(Fault::lasting(error)), remedy).failing_if(matters)]
        }
    }
}

/// Checks a node's or a client's certificate, and tries it on each of its servers.
pub async fn access(who: &str, credentials: &ClientConfig) -> Vec<Finding> {
    let identity = Identity::from_pem(&credentials.certificate);
    let node = identity
        .as_ref()
        .and_then(|identity| if let Subject::Node(id) = identity.subject { Some(id) } else { None });
    let remedy = match node {
        Some(_) => "check this host's clock, and start the agent, which renews it",
        None => "ask for a new one from `hostler user create`",
    };
    let mut findings = vec![Finding::new(&format!("{who} certificate"), validity(identity.as_ref()), remedy)];
    let mut answers = Vec::new();
    for server in &credentials.servers {
        let ask = async {
            let client = Client::new(&ClientConfig { servers: vec![server.clone()], ..credentials.clone() })?
                .impatient();
            match node {
                Some(node) => client.node_status(node).await.map(Some),
                None => client
                    .list(Collection::Resources(hostler_model::resource::Kind::Share))
                    .await
                    .map(|_| None),
            }
        };
        let answer: Result<_, ClientError> = ask.await;
        answers.push((server, answer));
    }
    let is_cut_off = answers.iter().all(|(_, answer)| answer.is_err());
    for (server, answer) in &answers {
        let found = answer
            .as_ref()
            .map(|_| format!("{server} accepts the {who}'s certificate"))
            .map_err(Fault::passing);
        let remedy = "check that hostler-scheduler runs there, and that its port is open to this host";
        findings.push(Finding::new("scheduler", found, remedy).failing_if(is_cut_off));
    }
    if let Some(view) = answers.into_iter().find_map(|(_, answer)| answer.ok()?) {
        let found = match view.phase {
            Phase::Ready => Ok(format!("{} is Ready", view.name)),
            phase => Err(Fault::passing(format!("{} is {phase}: {}", view.name, view.message))),
        };
        findings.push(Finding::new("node", found, "see `systemctl status hostler-agent`"));
    }
    findings
}

/// By this host's clock, which decides nothing else.
fn validity(identity: Option<&Identity>) -> Result<String, Fault> {
    let identity = identity.ok_or_else(|| Fault::lasting("it cannot be read"))?;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(identity.expires_at);
    let shown = humantime::format_rfc3339_seconds(end);
    if end > SystemTime::now() {
        Ok(format!("valid until {shown}"))
    } else {
        Err(Fault::passing(format!("expired at {shown}")))
    }
}
