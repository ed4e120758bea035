//! The routes that put an ISO into a node's image folder, and take it out. Every project uses those folders.

use axum::extract::{Path, Request};
use axum::response::Response;
use axum::{Extension, Json};
use hostler_api::wire::{ApiError, ErrorCode, Outcome, StreamKind};
use hostler_model::kinds::{Image, Kind};
use hostler_model::problem::{list, quote};
use hostler_model::value::{Id, Name};

use super::access::Peer;
use super::calls::{self, Target};
use super::{Refusal, Reply, State, Who, read_word};
use crate::records::{EventEntry, Records};

fn refused(why: String) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

/// Finds the node to call, and records the event if `check` passes.
async fn aim(
    service: &State,
    who: Who,
    (node, file): (String, String),
    action: &'static str,
    check: fn(&Records, &str) -> Result<(), ApiError>,
) -> Result<(Id, Name), Refusal> {
    let node = read_word(&node)?;
    let job = service.state_thread.run(move |core| {
        let node = core.cluster.need_node(&node)?;
        if !Image::is_iso_name(&file) {
            return Err(ApiError::new(
                ErrorCode::Invalid,
                format!("{} is not a file name that ends in .iso", quote(&file)),
            ));
        }
        if node.is_silent() {
            return Err(refused(format!("{} is unreachable", node.name)));
        }
        check(&core.cluster, &file)?;
        let (id, name) = (node.id, node.name.clone());
        core.note(&who.name, vec![EventEntry::new(action, [format!("node/{name}")], file)]);
        Ok((id, name))
    });
    Ok(job.await?)
}

pub(super) async fn upload(
    service: State,
    who: Who,
    Extension(peer): Extension<Peer>,
    Path(named): Path<(String, String)>,
    mut request: Request,
) -> Result<Response, Refusal> {
    let (client, file) = (calls::upgrade(&mut request)?, named.1.clone());
    let node = aim(&service, who, named, "upload-iso", |_, _| Ok(())).await?;
    let subject = format!("the ISO {}", quote(&file));
    calls::connect(service, peer, client, Target { node, stream: StreamKind::UploadIso { file }, subject })
        .await
}

/// A VM on any other node may migrate or fail over to this one.
fn check_unused(records: &Records, file: &str) -> Result<(), ApiError> {
    let image = Image::Named(file.to_owned());
    let users = list(
        records
            .of_kind(Kind::Vm)
            .filter(|own| own.vm().is_some_and(|vm| vm.hardware.cdroms.contains(&image))),
    );
    if users.is_empty() {
        return Ok(());
    }
    Err(refused(format!("{} is in a drive of {users}; eject it first", quote(file))))
}

pub(super) async fn delete(service: State, who: Who, Path(named): Path<(String, String)>) -> Reply<Outcome> {
    let file = named.1.clone();
    let (node, name) = aim(&service, who, named, "delete-iso", check_unused).await?;
    let answer = calls::ask(&service, node, StreamKind::DeleteIso { file }).await;
    let answer = answer.and_then(|own| {
        serde_json::from_slice::<Result<(), String>>(&own).map_err(|_| "it has broken off")?
    });
    answer.map_err(|why| refused(format!("on {name}: {why}")))?;
    Ok(Json(Outcome::default()))
}
