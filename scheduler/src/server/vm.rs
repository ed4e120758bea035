//! The routes of one VM or volume: power, upgrades, snapshots, commands and streams.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::Uri;
use axum::response::Response;
use axum::{Extension, Json};
use hostler_api::wire::{
    ApiError, ErrorCode, Exec, ExecResult, ExportOptions, NewClone, NewSnapshot, Outcome, PowerChange,
    RevertOptions, SnapshotView, StreamKind, Switch, TunnelOptions, UsageSample, VolumeMove,
};
use hostler_model::assigned::Goal;
use hostler_model::capability::Capability;
use hostler_model::kinds::{Image, Kind, NicStatus, Type};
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
        Switch::Pause => "pause",
        Switch::Resume => "resume",
    };
    let tell = as_one(action, if change.force { "by force" } else { "" });
    Ok(Json(
        service.state_thread.run(move |core| who.act(core, Command::Power { vm: &vm, change }, tell)).await?,
    ))
}

pub(super) async fn upgrade(service: State, who: Who, Path(vm): Path<String>) -> Reply<Outcome> {
    let vm = read_word(&vm)?;
    let job =
        service.state_thread.run(move |core| who.act(core, Command::Upgrade(&vm), as_one("upgrade", "")));
    Ok(Json(job.await?))
}

pub(super) async fn clone(service: State, who: Who, Path(vm): Path<String>, body: Body) -> Reply<Outcome> {
    let (order, vm) = (read_json::<NewClone>(body).await?, read_word(&vm)?);
    let job = service.state_thread.run(move |core| {
        who.act(core, Command::Clone { vm: &vm, order: &order }, as_one("clone", format!("of vm/{vm}")))
    });
    Ok(Json(job.await?))
}

pub(super) async fn move_volume(
    service: State,
    who: Who,
    Path(volume): Path<String>,
    body: Body,
) -> Reply<Outcome> {
    let (order, volume) = (read_json::<VolumeMove>(body).await?, read_word(&volume)?);
    let to =
        order.share.as_ref().map_or("to its node's own disk".to_owned(), |share| format!("to share/{share}"));
    let tell = if order.cancel { as_one("cancel", String::new()) } else { as_one("move", to) };
    let job = service
        .state_thread
        .run(move |core| who.act(core, Command::MoveVolume { volume: &volume, order: &order }, tell));
    Ok(Json(job.await?))
}

pub(super) async fn history(service: State, who: Who, Path(vm): Path<String>) -> Reply<Vec<UsageSample>> {
    const DEADLINE: Duration = Duration::from_secs(30);
    let stream =
        |_: &Cluster, vm: &Resource, _: &Node| Ok(StreamKind::History { vm: vm.id, creation: vm.creation });
    let Target { node, stream, subject } = aim(&service, who, (Kind::Vm, vm), None, Box::new(stream)).await?;
    let answer = tokio::time::timeout(DEADLINE, calls::ask(&service, node.0, stream)).await;
    let answer = answer.unwrap_or_else(|_| Err("its agent has not answered in time".to_owned()));
    let samples = answer
        .and_then(|bytes| serde_json::from_slice(&bytes).map_err(|_| "its agent has broken off".to_owned()));
    samples
        .map(Json)
        .map_err(|why| Refusal::new(ErrorCode::Refused, format!("{subject} on {}: {why:.1500}", node.1)))
}

pub(super) async fn exec(service: State, who: Who, Path(vm): Path<String>, body: Body) -> Reply<ExecResult> {
    /// The node's own deadline comes first, and gives the better message.
    const SLACK: Duration = Duration::from_secs(45);
    let exec = read_json::<Exec>(body).await?;
    exec.check().map_err(|why| Refusal::new(ErrorCode::Invalid, why))?;
    let deadline = Duration::from_secs(exec.timeout_seconds.into()) + SLACK;
    // The event names only the program, since its arguments may hold passwords.
    let event = ("exec", exec.command.first().map(|program| format!("{program:.200}")).unwrap_or_default());
    let stream = |_: &Cluster, vm: &Resource, _: &Node| {
        Ok(StreamKind::Exec { vm: vm.id, creation: vm.creation, exec: Box::new(exec) })
    };
    let Target { node, stream, subject } =
        aim(&service, who, (Kind::Vm, vm), Some(event), Box::new(stream)).await?;
    let answer = tokio::time::timeout(deadline, calls::ask(&service, node.0, stream)).await;
    let answer = answer.unwrap_or_else(|_| Err("its agent has not answered in time".to_owned()));
    let result = answer.and_then(|bytes| {
        serde_json::from_slice(&bytes).unwrap_or_else(|_| Err("its agent has broken off".to_owned()))
    });
    result.map(Json).map_err(|why: String| {
        Refusal::new(ErrorCode::Refused, format!("{subject} on {}: {why:.1500}", node.1))
    })
}

pub(super) async fn snapshots(service: State, who: Who, Path(vm): Path<String>) -> Reply<Vec<SnapshotView>> {
    let vm = read_word(&vm)?;
    let job = service.view(&who, move |viewer| viewer.snapshots(&vm));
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

/// Finds the node to call for a resource, and records the action and the message of `event`. The error of `stream` follows
/// the resource's name.
async fn aim(
    service: &State,
    who: Who,
    (kind, name): (Kind, String),
    event: Option<(&'static str, String)>,
    stream: ChooseStream,
) -> Result<Target, Refusal> {
    let name = read_word(&name)?;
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
        let entries =
            event.map(|(action, message)| EventEntry::by_project(action, [resource.object()], message));
        core.note(&who.name, entries.unwrap_or_default());
        Ok(target)
    });
    Ok(target.await?)
}

/// Joins the client to the node of a resource, and records who did.
async fn call(
    service: State,
    subject: (Kind, String),
    mut request: Request,
    action: &'static str,
    stream: ChooseStream,
) -> Result<Response, Refusal> {
    let client = calls::upgrade(&mut request);
    let (Some(peer), Some(who)) =
        (request.extensions_mut().remove::<Peer>(), request.extensions_mut().remove().map(Extension))
    else {
        return Err(Refusal::new(ErrorCode::Unauthenticated, "the caller is not known"));
    };
    let target = aim(&service, who, subject, client.is_ok().then(|| (action, String::new())), stream).await?;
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

/// The node has an address only on a NAT network, so it reaches no other guest.
pub(super) async fn tunnel(
    service: State,
    Path(vm): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let TunnelOptions { port } = read_query(request.uri())?;
    let stream = move |cluster: &Cluster, vm: &Resource, _: &Node| {
        let on_nat = |nic: &Resource| {
            let spec = nic.nic().filter(|spec| spec.status == NicStatus::Attached)?;
            let is_nat = cluster.resource(spec.network)?.spec().r#type() == Type::Nat;
            is_nat.then_some((spec.network, *nic.addresses().first()?))
        };
        let (network, address) = cluster
            .members(vm)
            .find_map(on_nat)
            .ok_or("has no NIC on a NAT network, so its node cannot reach it")?;
        if vm.goal() != Some(Goal::Run) {
            return Err("is not running".to_owned());
        }
        Ok(StreamKind::Tunnel { network, to: SocketAddr::new(address, port.map_or(22, NonZeroU16::get)) })
    };
    call(service, (Kind::Vm, vm), request, "tunnel", Box::new(stream)).await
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
    let ExportOptions { snapshot } = read_query(request.uri())?;
    let stream = move |cluster: &Cluster, volume: &Resource, node: &Node| {
        let user = cluster.users_of(volume.id).find(|vm| vm.goal() == Some(Goal::Run));
        let snapshot = match (snapshot, user) {
            (None, None) => None,
            (None, Some(vm)) => {
                return Err(format!("is in use by {vm}; export a snapshot of it, or stop that"));
            }
            (Some(_), _) if !node.facts.capabilities.contains(Capability::Copies) => {
                return Err(format!("is on {}, whose agent is too old to export a snapshot", node.name));
            }
            (Some(name), _) => {
                let mut all = volume.snapshots().into_iter().flat_map(|own| &own.all);
                let found = all.find(|own| own.name == name && own.is_taken);
                Some(found.ok_or_else(|| format!("has no snapshot \"{name}\""))?.tag)
            }
        };
        let is_at_rest = volume.task().is_none() && volume.destination().is_none();
        let found = locate_volume(cluster, volume, node)
            .filter(|(volume, _)| volume.made && !volume.erase && is_at_rest);
        let (volume, share) = found.ok_or("is not ready; see `hostler get volumes`")?;
        Ok(StreamKind::Export { volume: Box::new(volume), share, snapshot })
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
