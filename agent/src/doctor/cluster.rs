//! Certificates, and the way to the scheduler.

use std::time::{Duration, SystemTime};

use hostler_api::ClientConfig;
use hostler_api::tls::{Identity, Subject};
use hostler_api::wire::{Collection, Detail, ErrorCode, Phase, SchedulerState, SchedulerView};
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
    let has_several = answers.len() > 1;
    for (server, answer) in &answers {
        let found = match answer {
            Ok(_) => Ok(format!("{server} accepts the {who}'s certificate")),
            Err(error) if has_several && !is_cut_off && error.code() == Some(ErrorCode::NotLeader) => {
                Ok(format!("{server} stands by"))
            }
            Err(error) => Err(Fault::passing(error)),
        };
        let remedy = "check that hostler-scheduler runs there, and that its port is open to this host";
        findings.push(Finding::new("scheduler", found, remedy).failing_if(is_cut_off));
    }
    if let Some(view) = answers.into_iter().find_map(|(_, answer)| answer.ok()?) {
        let found = match view.phase {
            Phase::Ready => Ok(format!("{} is Ready", view.name)),
            phase => Err(Fault::passing(format!("{} is {phase}: {}", view.name, view.message))),
        };
        findings.push(Finding::new("node", found, "see `systemctl status hostler-agent`"));
        if let Detail::Node { scheduler: Some(scheduler), .. } = &view.detail {
            findings.push(control_plane(scheduler));
        }
    }
    findings
}

/// One scheduler is a choice and no fault, so only a promoted node can get a warning.
fn control_plane(own: &SchedulerView) -> Finding {
    let found = match own.state {
        SchedulerState::Only => Ok(format!("{}, which runs the only scheduler", own.outlook())),
        SchedulerState::Leader | SchedulerState::Standby if !own.is_vital => Ok(own.outlook()),
        SchedulerState::Leader | SchedulerState::Standby => Err(Fault::passing(own.outlook())),
        state => Err(Fault::passing(format!("this host's scheduler is {state}: {}", own.message))),
    };
    let remedy = "`hostler get nodes` shows each scheduler; see `systemctl status hostler-etcd hostler-scheduler` where one is down";
    Finding::new("control plane", found, remedy).failing_if(false)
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
