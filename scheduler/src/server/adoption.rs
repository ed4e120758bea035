//! The route that takes over a libvirt domain. Its node is first asked to look at the domain.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use hostler_api::wire::{AdoptionBegun, ApiError, ErrorCode, NewAdoption, StreamKind};
use hostler_model::adoption::Survey;
use hostler_model::capability::Capability;
use hostler_model::value::Id;
use serde_json::Value;

use super::{Refusal, Reply, State, Who, as_one, calls, read_json};
use crate::cluster::Command;
use crate::commands::{adoption_request, find_adoption};
use crate::records::Records;

const DEADLINE: Duration = Duration::from_secs(25);
const LONGEST_NAME: usize = 256;

/// The node to ask, unless the order is about an adoption that is under way.
fn surveyor(records: &Records, order: &NewAdoption) -> Result<Option<Id>, ApiError> {
    let node = records.need_node(&order.node)?;
    let why = match find_adoption(records, order)? {
        Some(_) => return Ok(None),
        None if order.cancel => return Ok(None),
        None if node.is_silent() => "is unreachable",
        None if !node.facts.capabilities.contains(Capability::Adoption) => {
            "has an agent that is too old for this"
        }
        None => return Ok(Some(node.id)),
    };
    Err(ApiError::new(ErrorCode::Refused, format!("node {} {why}", node.name)))
}

async fn survey(service: &State, node: Id, domain: String) -> Result<Survey, String> {
    let answer =
        tokio::time::timeout(DEADLINE, calls::ask(service, node, StreamKind::Survey { domain })).await;
    let answer = answer.map_err(|_| "its node has not answered in time")??;
    serde_json::from_slice(&answer).map_err(|_| "its node has broken off")?
}

pub(super) async fn adopt(service: State, who: Who, body: Body) -> Reply<AdoptionBegun> {
    let order = read_json::<NewAdoption>(body).await?;
    if order.domain.len() > LONGEST_NAME || order.domain.contains(char::is_control) {
        return Err(Refusal::new(
            ErrorCode::Invalid,
            "that is not the name of a domain; see `virsh list --all`",
        ));
    }
    let (node, order) =
        service.state_thread.run(move |core| Ok((surveyor(&core.cluster, &order)?, order))).await?;
    let survey = match node {
        Some(node) => {
            let found = survey(&service, node, order.domain.clone()).await;
            Some(found.map_err(|why| Refusal::new(ErrorCode::Refused, format!("{why:.1500}")))?)
        }
        None => None,
    };
    let job = service.state_thread.run(move |core| {
        let request = match survey
            .as_ref()
            .map(|survey| adoption_request(&core.cluster, &who.project, &order, survey))
            .transpose()?
        {
            Some(mut requests) if requests.len() == 1 => requests.remove(0),
            requests => requests.map_or(Value::Null, Value::Array),
        };
        let tell =
            as_one(if order.cancel { "cancel" } else { "adopt" }, format!("the domain {}", order.domain));
        let outcome = who.act(core, Command::Adopt { order: &order, survey: survey.as_ref() }, tell)?;
        Ok(AdoptionBegun { request, outcome })
    });
    Ok(Json(job.await?))
}
