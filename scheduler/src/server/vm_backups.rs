//! The routes of the backups of VMs, and of jobs. Only a repository knows its backups, so a node is asked for them.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::wire::{
    ApiError, BackupQuery, BackupRestore, BackupView, ErrorCode, InRepository, JobResult, JobStatus, JobView,
    NewBackups, Outcome, RestoreBegun, StreamKind, Verification,
};
use hostler_model::jobs::{Choice, Job, Work};
use hostler_model::value::{Id, Name, Reference};
use rand::RngExt;

use super::access::Peer;
use super::{Refusal, Reply, State, Who, as_one, calls, read_json, read_query, read_word};
use crate::assignment::job_repository;
use crate::authorize::Caller;
use crate::clock::now;
use crate::cluster::Command;
use crate::jobs::{FoundBackup, JobCommand, UNREADABLE, choice_of, node_for_repository, repositories};
use crate::records::JobWork;
use crate::view::rfc3339;

/// How long a node may take to read a repository.
const QUERY_DEADLINE: Duration = Duration::from_secs(10 * 60);

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

/// Has a node do a job that only reads.
async fn query(service: &State, caller: &Caller, repository: Id, work: Work) -> Result<JobResult, ApiError> {
    let target = service.state_thread.read(move |replica| {
        let resource = replica.records.resource(repository).and_then(job_repository);
        let node = node_for_repository(&replica.records, repository).map(|node| (node.id, node.name.clone()));
        resource
            .zip(node)
            .ok_or_else(|| refused("no node that can work in a repository is Ready; see `hostler get nodes`"))
    });
    let (repository, (node, name)) = target.await?;
    let job = Job { id: Id::from_random(rand::rng().random()), repository, bandwidth: None, work };
    let answer = tokio::time::timeout(
        QUERY_DEADLINE,
        calls::ask(service, node, StreamKind::Query { job: Box::new(job) }),
    )
    .await;
    let answer = answer.unwrap_or_else(|_| Err("the repository has not answered in time".to_owned()));
    let status = answer
        .and_then(|bytes| serde_json::from_slice(&bytes).map_err(|_| "its agent has broken off".to_owned()));
    match status {
        Ok(JobStatus::Succeeded(result)) => Ok(*result),
        Ok(JobStatus::Failed(_)) if caller.is_confined() => Err(refused(UNREADABLE)),
        Ok(JobStatus::Failed(why)) | Err(why) => Err(refused(format!("on {name}: {why:.1500}"))),
        Ok(JobStatus::Working(_)) => Err(refused(format!("on {name}: its agent has broken off"))),
    }
}

/// The chosen backups of some repositories.
struct Listing {
    cluster: Id,
    choice: Choice,
    /// Each with its repository's id. They are oldest first.
    backups: Vec<(Id, BackupView)>,
    /// The ids of the backups whose own files are damaged.
    unreadable: Vec<(Id, String)>,
}

async fn list_backups(
    service: &State,
    caller: &Caller,
    repository: Option<Reference>,
    vm: Option<Name>,
    backup: Option<String>,
) -> Result<Listing, ApiError> {
    let look = service.view(caller, move |viewer| {
        let (records, project) = (viewer.records, &viewer.caller.project);
        let mut choice = choice_of(records, project, vm.as_ref(), backup.as_deref())?;
        // A backup's id is unique across projects.
        choice.project.take_if(|_| {
            viewer.caller.spans_projects || (project.is_default() && vm.is_none() && backup.is_some())
        });
        let all = repositories(records, project, repository.as_ref())?.into_iter();
        let all: Vec<_> = all.filter_map(|own| Some((own.id, own.repository()?.1.damaged.clone()))).collect();
        let start = if viewer.caller.is_confined() { records.start_of(project) } else { 0 };
        Ok((records.settings().id, choice, all, rfc3339(start)))
    });
    let (cluster, choice, repositories, start) = look.await?;
    let mut listing = Listing { cluster, choice, backups: Vec::new(), unreadable: Vec::new() };
    for (id, damaged) in repositories {
        let result = query(service, caller, id, Work::List { choice: listing.choice.clone() }).await?;
        listing.backups.extend(
            result
                .backups
                .into_iter()
                .map(|view| (id, BackupView { damaged: damaged.contains(&view.id), ..view })),
        );
        listing.unreadable.extend(result.damaged.into_iter().map(|(backup, _)| (id, backup)));
    }
    // The node has chosen already, but what a project is shown must not rest on a node.
    listing
        .backups
        .retain(|(_, view)| listing.choice.project.as_ref().is_none_or(|own| *own == view.project));
    listing.backups.retain(|(_, view)| view.cluster != cluster || view.created_at >= start);
    listing.backups.sort_by(|a, b| a.1.created_at.cmp(&b.1.created_at));
    Ok(listing)
}

impl Listing {
    fn missing(&self) -> ApiError {
        let of = self.choice.vm.as_ref().map(|vm| format!(" of vm \"{vm}\"")).unwrap_or_default();
        let which = self.choice.backup.as_ref().map(|id| format!(" {id:.8}")).unwrap_or_default();
        ApiError::new(
            ErrorCode::NotFound,
            format!("there is no backup{which}{of}; see `hostler backup list`"),
        )
    }

    /// The one backup that an id names: its repository, and its whole id.
    fn only(&self) -> Result<(Id, String), ApiError> {
        let readable = self.backups.iter().map(|(repository, view)| (*repository, view.id.clone()));
        match Vec::from_iter(readable.chain(self.unreadable.clone())).as_slice() {
            [] => Err(self.missing()),
            [only] => Ok(only.clone()),
            _ => Err(refused("several backups have an id that begins so; give more digits, or a repository")),
        }
    }

    /// Another VM, or one of another cluster, may have had the same name. Those count only if this one has no backup.
    fn latest(&self) -> Result<(Id, String), ApiError> {
        let kinship = |view: &BackupView| (view.vm_id == self.choice.vm_id, view.cluster == self.cluster);
        let latest = self.backups.iter().max_by_key(|(_, view)| kinship(view));
        latest.map(|(repository, view)| (*repository, view.id.clone())).ok_or_else(|| self.missing())
    }
}

pub(super) async fn list(service: State, who: Who, uri: Uri) -> Reply<Vec<BackupView>> {
    let BackupQuery { vm, repository } = read_query(&uri)?;
    let listing = list_backups(&service, &who, repository, vm, None).await?;
    Ok(Json(listing.backups.into_iter().map(|(_, view)| view).collect()))
}

pub(super) async fn create(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let order: NewBackups = read_json(body).await?;
    let job = service
        .state_thread
        .run(move |core| who.act(core, Command::Jobs(JobCommand::BackUp(&order)), as_one("backup", "")));
    Ok(Json(job.await?))
}

pub(super) async fn delete(service: State, who: Who, Path(id): Path<String>, uri: Uri) -> Reply<Outcome> {
    let InRepository { repository } = read_query(&uri)?;
    let listing = list_backups(&service, &who, repository, None, Some(id)).await?;
    let (repository, backup) = listing.only()?;
    let project = listing.backups.first().map(|(_, view)| view.project.clone()).unwrap_or_default();
    let job = service.state_thread.run(move |core| {
        who.act(
            core,
            Command::Jobs(JobCommand::Delete { repository, project: &project, backup: &backup }),
            as_one("delete-backup", &backup),
        )
    });
    Ok(Json(job.await?))
}

pub(super) async fn verify(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let mut order: Verification = read_json(body).await?;
    // Nothing must pass for verified because a name was misspelt.
    if order.vm.is_some() || order.backup.is_some() {
        let listing =
            list_backups(&service, &who, order.repository.clone(), order.vm.clone(), order.backup.clone())
                .await?;
        match order.backup {
            Some(_) => order.repository = Some(Reference::Id(listing.only()?.0)),
            None => drop(listing.latest()?),
        }
    }
    let job = service
        .state_thread
        .run(move |core| who.act(core, Command::Jobs(JobCommand::Verify(&order)), as_one("verify", "")));
    Ok(Json(job.await?))
}

pub(super) async fn prune(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let InRepository { repository } = read_json(body).await?;
    let job = service.state_thread.run(move |core| {
        who.act(
            core,
            Command::Jobs(JobCommand::Prune { repository: repository.as_ref() }),
            as_one("prune", ""),
        )
    });
    Ok(Json(job.await?))
}

pub(super) async fn restore(service: State, who: Who, body: Body) -> Reply<RestoreBegun> {
    let order: BackupRestore = read_json(body).await?;
    let who = Extension(Caller { spans_projects: false, ..who.0 });
    let listing =
        list_backups(&service, &who, order.repository.clone(), Some(order.vm.clone()), order.backup.clone())
            .await?;
    let (repository, backup) = if order.backup.is_some() { listing.only()? } else { listing.latest()? };
    let JobResult { mut backups, manifest, .. } =
        query(&service, &who, repository, Work::Describe { backup }).await?;
    let (view, manifest) =
        backups.pop().zip(manifest).ok_or_else(|| refused("the node has sent no manifest"))?;
    let found = FoundBackup { repository, view, manifest };
    let job = service.state_thread.run(move |core| {
        let tell = as_one("restore", format!("from backup {:.8}", found.view.id));
        let outcome =
            who.act(core, Command::Jobs(JobCommand::Restore { order: &order, found: &found }), tell)?;
        Ok(RestoreBegun { backup: found.view, outcome })
    });
    Ok(Json(job.await?))
}

pub(super) async fn jobs(service: State, who: Who) -> Reply<Vec<JobView>> {
    Ok(Json(service.view(&who, |viewer| Ok(viewer.jobs())).await?))
}

pub(super) async fn cancel(service: State, who: Who, Path(id): Path<String>) -> Reply<Outcome> {
    let job = read_word(&id)?;
    Ok(Json(
        service
            .state_thread
            .run(move |core| {
                who.act(core, Command::Jobs(JobCommand::Cancel { job }), as_one("cancel-job", job))
            })
            .await?,
    ))
}

/// The scheduler's own backup, for the node that has the job of storing it. That node cannot read it.
pub(super) async fn sealed_backup(
    service: State,
    Extension(peer): Extension<Peer>,
    Path((_, job)): Path<(String, String)>,
) -> Result<Response, Refusal> {
    let id: Id = read_word(&job)?;
    let look = service.state_thread.run(move |core| {
        let records = &core.cluster;
        let job = records
            .given_jobs_of(peer.node(records)?.id)
            .find(|job| job.id == id && job.work == JobWork::BackUpCluster);
        let password =
            job.and_then(|job| records.resource(job.policy?)?.policy()?.0.cluster_password.clone());
        let password =
            password.ok_or_else(|| ApiError::new(ErrorCode::NotFound, "this node has no such job"))?;
        Ok((crate::backup::write(records, now()), password))
    });
    let (pieces, password) = look.await?;
    let seal =
        move || crate::sealed::seal(pieces.collect::<Result<Vec<_>, _>>().ok()?.concat(), password.expose());
    let sealed = tokio::task::spawn_blocking(seal).await.ok().flatten();
    Ok(sealed
        .ok_or_else(|| Refusal::new(ErrorCode::Other, "the backup could not be encrypted"))?
        .into_response())
}
