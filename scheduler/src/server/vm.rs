//! The routes of one VM or volume: power, snapshots and streams.

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::Uri;
use axum::response::Response;
use axum::{Extension, Json};
use hostler_api::wire::{
    ApiError, ErrorCode, NewSnapshot, Outcome, PowerChange, RevertOptions, SnapshotView, StreamKind, Switch,
};
use hostler_model::assigned::Goal;
use hostler_model::kinds::{Image, Kind};
use hostler_model::value::{Name, Reference};

use super::access::Peer;
use super::calls::{self, Target};
use super::{Refusal, Reply, State, Who, as_one, read_json, read_query, read_word};
use crate::assignment::locate_volume;
use crate::clock::now;
use crate::cluster::{Cluster, Command};
use crate::commands::node_to_serve;
use crate::records::{EventEntry, Node, Resource};
use crate::view::rfc3339;

pub(super) async fn power(service: State, who: Who, Path(vm): Path<String>, body: Body) -> Reply<Outcome> {
    let change = read_json::<PowerChange>(body).await?;
    let vm = read_word(&vm)?;
    let action = match change.action {
        Switch::Start => "start",
        Switch::Stop => "stop",
        Switch::Restart => "restart",
    };
    let tell = as_one(action, if change.force { "by force" } else { "" });
    Ok(Json(
        service.state_thread.run(move |core| who.act(core, Command::Power { vm: &vm, change }, tell)).await?,
    ))
}

pub(super) async fn snapshots(service: State, who: Who, Path(vm): Path<String>) -> Reply<Vec<SnapshotView>> {
    let vm = read_word(&vm)?;
    let job = service.state_thread.run(move |core| core.viewer(&who).snapshots(&vm));
    Ok(Json(job.await?))
}

pub(super) async fn take_snapshot(
    service: State,
    who: Who,
    Path(vm): Path<String>,
    body: Body,
) -> Reply<SnapshotView> {
    let mut options = read_json::<NewSnapshot>(body).await?;
    let vm = read_word::<Reference>(&vm)?;
    let name: Name = read_word(
        &options.name.map_or_else(|| rfc3339(now()).replace(['-', ':'], ""), |name| name.to_string()),
    )?;
    options.name = Some(name.clone());
    let job = service.state_thread.run(move |core| {
        who.act(core, Command::TakeSnapshot { vm: &vm, options: &options }, as_one("snapshot", name))?;
        core.viewer(&who)
            .snapshots(&vm)?
            .pop()
            .ok_or_else(|| ApiError::new(ErrorCode::Other, "it was not recorded"))
    });
    Ok(Json(job.await?))
}

pub(super) async fn revert(
    service: State,
    who: Who,
    Path((vm, snapshot)): Path<(String, String)>,
    uri: Uri,
) -> Reply<Outcome> {
    let (vm, snapshot, RevertOptions { erase }) =
        (read_word(&vm)?, read_word::<Name>(&snapshot)?, read_query(&uri)?);
    let job = service.state_thread.run(move |core| {
        who.act(
            core,
            Command::Revert { vm: &vm, snapshot: &snapshot, consent: erase.as_deref() },
            as_one("revert", &snapshot),
        )
    });
    Ok(Json(job.await?))
}

pub(super) async fn delete_snapshot(
    service: State,
    who: Who,
    Path((vm, snapshot)): Path<(String, String)>,
) -> Reply<Outcome> {
    let (vm, snapshot) = (read_word(&vm)?, read_word::<Name>(&snapshot)?);
    let job = service.state_thread.run(move |core| {
        who.act(
            core,
            Command::DeleteSnapshot { vm: &vm, snapshot: &snapshot },
            as_one("delete-snapshot", &snapshot),
        )
    });
    Ok(Json(job.await?))
}

type ChooseStream = Box<dyn FnOnce(&Cluster, &Resource, &Node) -> Result<StreamKind, String> + Send>;

/// Calls the node of a resource, and records who did. The error of `stream` follows the resource's name.
async fn call(
    service: State,
    (kind, name): (Kind, String),
    mut request: Request,
    action: &'static str,
    stream: ChooseStream,
) -> Result<Response, Refusal> {
    let (name, client) = (read_word(&name)?, calls::upgrade(&mut request));
    let (Some(peer), Some(who)) =
        (request.extensions_mut().remove::<Peer>(), request.extensions_mut().remove().map(Extension))
    else {
        return Err(Refusal::new(ErrorCode::Unauthenticated, "the caller is not known"));
    };
    let (who, is_meant): (Who, _) = (who, client.is_ok());
    let target = service.state_thread.run(move |core| {
        let viewer = core.viewer(&who);
        let resource = viewer.need(kind, &name)?;
        let refused = |why: String| ApiError::new(ErrorCode::Refused, format!("{resource} {why}"));
        let node = node_to_serve(&core.cluster, resource)
            .ok_or_else(|| refused("is not on a node yet".to_owned()))?;
        if node.is_silent() {
            return Err(refused(format!("is on {}, which is unreachable", node.name)));
        }
        let target = Target {
            node: (node.id, node.name.clone()),
            stream: stream(&core.cluster, resource, node).map_err(refused)?,
            subject: resource.to_string(),
        };
        let object = is_meant.then(|| format!("{kind}/{}", resource.name));
        core.note(&who.name, vec![EventEntry::new(action, object, "")]);
        Ok(target)
    });
    let target = target.await?;
    calls::connect(service, peer, client?, target).await
}

pub(super) async fn console(
    service: State,
    Path(vm): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    call(
        service,
        (Kind::Vm, vm),
        request,
        "console",
        Box::new(|_, vm, _| Ok(StreamKind::Console { vm: vm.id, creation: vm.creation })),
    )
    .await
}

pub(super) async fn vnc(
    service: State,
    Path(vm): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    call(
        service,
        (Kind::Vm, vm),
        request,
        "vnc",
        Box::new(|_, vm, _| Ok(StreamKind::Vnc { vm: vm.id, creation: vm.creation })),
    )
    .await
}

pub(super) async fn logs(
    service: State,
    Path(vm): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let options = read_query(request.uri())?;
    call(
        service,
        (Kind::Vm, vm),
        request,
        "logs",
        Box::new(move |_, vm, _| Ok(StreamKind::Logs { vm: vm.id, creation: vm.creation, options })),
    )
    .await
}

pub(super) async fn export(
    service: State,
    Path(volume): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let stream = |cluster: &Cluster, volume: &Resource, node: &Node| match cluster
        .users_of(volume.id)
        .find(|vm| vm.goal() == Some(Goal::Run))
    {
        Some(vm) => Err(format!("is in use by {vm}; stop that, or take the volume out of it")),
        None => {
            let found = locate_volume(cluster, volume, node)
                .filter(|(volume, _)| volume.made && !volume.erase && volume.task.is_none());
            found
                .map(|(volume, share)| StreamKind::Export { volume: Box::new(volume), share })
                .ok_or_else(|| "is not ready; see `hostler get volumes`".to_owned())
        }
    };
    call(service, (Kind::Volume, volume), request, "export", Box::new(stream)).await
}

pub(super) async fn import(
    service: State,
    Path(volume): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let stream =
        |_: &Cluster, volume: &Resource, _: &Node| match volume.volume().and_then(|spec| spec.image.as_ref())
        {
            Some(Image::Url(image)) if image.is_upload() && !volume.is_made() && !volume.deleting => {
                Ok(StreamKind::Import { checksum: image.checksum.clone() })
            }
            _ => Err("is not waiting for an image".to_owned()),
        };
    call(service, (Kind::Volume, volume), request, "import", Box::new(stream)).await
}
