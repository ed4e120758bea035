//! Certificates, and the way to the scheduler.

use std::time::{Duration, SystemTime};

use hostler_api::ClientConfig;
use hostler_api::tls::{Identity, Subject};
use hostler_api::wire::{Collection, Detail, Phase};
use hostler_client::{Client, ClientError};
use hostler_drivers::Fault;
use hostler_model::value::Id;

use super::Finding;
use crate::stored::{HostIdentity, credentials};
use crate::{AgentError, Folders};

const TOLERATED_SKEW: Duration = Duration::from_secs(60);

pub async fn membership(folders: &Folders) -> Vec<Finding> {
    match credentials(folders).and_then(|found| found.ok_or(AgentError::NotJoined)) {
        Ok((credentials, node)) => {
            let mut findings = access("node", &credentials).await;
            findings.push(host(folders, &credentials, node).await);
            findings
        }
        Err(error) => {
            let matters = !matches!(error, AgentError::NotJoined);
            let remedy = "move that file away, and join again";
            vec![Finding::new("node", Err(Fault::lasting(error)), remedy).failing_if(matters)]
        }
    }
}

/// Whether another host has, or had, this state folder.
async fn host(folders: &Folders, credentials: &ClientConfig, node: Id) -> Finding {
    let is_copy = HostIdentity::of(folders, node).is_ok_and(|host| host.claim.is_copy);
    let view = async { Client::new(credentials)?.impatient().node_status(node).await }.await.ok();
    let has_others =
        view.as_ref().is_some_and(|view| matches!(view.detail, Detail::Node { second_hosts: 1.., .. }));
    let found = match view {
        _ if is_copy => Err(Fault::lasting(
            "this is a second host with a copy of a node's state folder, so it starts nothing",
        )),
        Some(view) if has_others => Err(Fault::lasting(view.message)),
        _ => Ok("no other host is known to have this node's state folder".to_owned()),
    };
    let remedy = "remove the copy and join anew or, if the node has moved here for good, run `hostler node rehost NODE`";
    Finding::new("host", found, remedy).failing_if(is_copy)
}

/// The cluster goes by the scheduler's clock alone, so a skew breaks nothing but the times in logs.
fn skew(schedulers: SystemTime) -> Finding {
    let (skew, direction) = match SystemTime::now().duration_since(schedulers) {
        Ok(ahead) => (ahead, "ahead of"),
        Err(behind) => (behind.duration(), "behind"),
    };
    let found = match skew > TOLERATED_SKEW {
        true => Err(Fault::passing(format!(
            "there is a skew: this host's clock is {} {direction} the scheduler's",
            humantime::format_duration(Duration::from_secs(skew.as_secs()))
        ))),
        false => Ok("it agrees with the scheduler's".to_owned()),
    };
    Finding::new("clock", found, "set the wrong one, and keep both right with NTP").failing_if(false)
}

/// Checks a node's or a client's certificate, and tries it on each of its servers.
pub async fn access(who: &str, credentials: &ClientConfig) -> Vec<Finding> {
    let identity = Identity::from_pem(&credentials.certificate);
    let node = identity
        .as_ref()
        .and_then(|identity| if let Subject::Node(id) = identity.subject { Some(id) } else { None });
    let remedy = match node {
        Some(_) => "start the agent, which renews it",
        None => "ask for a new one from `hostler user create`",
    };
    let clock = async { Client::new(credentials)?.impatient().clock().await }.await.ok().flatten();
    let validity = validity(identity.as_ref(), clock.unwrap_or_else(SystemTime::now));
    let mut findings = vec![Finding::new(&format!("{who} certificate"), validity, remedy)];
    findings.extend(clock.map(skew));
    let mut answers = Vec::new();
    for server in &credentials.servers {
        let ask = async {
            let client = Client::new(&ClientConfig { servers: vec![server.clone()], ..credentials.clone() })?
                .impatient();
            match node {
                Some(node) => client.node_status(node).await.map(Some),
                None => {
                    client.list(Collection::Resources(hostler_model::kinds::Kind::Share)).await.map(|_| None)
                }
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

fn validity(identity: Option<&Identity>, now: SystemTime) -> Result<String, Fault> {
    let identity = identity.ok_or_else(|| Fault::lasting("it cannot be read"))?;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(identity.expires_at);
    let shown = humantime::format_rfc3339_seconds(end);
    if end > now {
        Ok(format!("valid until {shown}"))
    } else {
        Err(Fault::passing(format!("expired at {shown}")))
    }
}
