//! Resolves the jobs of one node. Only these carry a repository's secrets to it.

use hostler_model::assigned::{self, Assignment, Duty, Goal};
use hostler_model::fields::Secrets;
use hostler_model::jobs::{self, JobRepository, Stamp, VmBackup, Work};
use hostler_model::kinds::{BackupImage, Image, Kind};
use hostler_model::value::{Id, ProjectName, Reference, Secret};
use serde_json::{Map, Value, json};

use super::assigned_volume;
use crate::records::{Job, JobWork, Records, Resource};

pub fn job_repository(resource: &Resource) -> Option<JobRepository> {
    let (spec, state) = resource.repository()?;
    Some(JobRepository {
        id: resource.id,
        name: resource.name.clone(),
        spec: spec.clone(),
        restic_id: state.restic_id.clone(),
    })
}

/// The jobs that the node has been given, and one for each of its volumes that is still to be made from a backup.
pub(super) fn assigned_jobs(records: &Records, assignment: &Assignment) -> Vec<jobs::Job> {
    let taken_over = assignment.moves.iter().filter(|migration| migration.duty == Duty::TakeOver);
    let volumes = assignment.volumes.iter().chain(taken_over.flat_map(|migration| &migration.volumes));
    let given = records.given_jobs_of(assignment.node).filter_map(|job| assigned_job(records, job));
    given.chain(volumes.filter_map(|volume| restore_of(records, volume))).collect()
}

fn restore_of(records: &Records, volume: &assigned::Volume) -> Option<jobs::Job> {
    let Some(Image::Backup(image)) = volume.image.as_ref().filter(|_| !volume.made && !volume.erase) else {
        return None;
    };
    let BackupImage { repository, backup, volume: name } = &**image;
    let project = records.resource(volume.id)?.project();
    let repository =
        records.find(ProjectName::DEFAULT, Kind::Repository, &Reference::from(repository.clone()))?;
    // An edit of the volume or of the repository makes it another job, which is tried at once.
    let edited = records.resource(volume.id)?.changed.max(repository.changed);
    Some(jobs::Job {
        id: Id::from_random(u128::from(volume.creation.0) << 64 | u128::from(edited)),
        repository: job_repository(repository)?,
        bandwidth: None,
        work: Work::Restore {
            backup: backup.clone(),
            project: project.clone(),
            disks: vec![(name.clone(), volume.clone())],
        },
    })
}

fn assigned_job(records: &Records, job: &Job) -> Option<jobs::Job> {
    let policy = job.policy.and_then(|id| records.resource(id));
    let cluster = records.settings().id;
    let project = records.project_of_job(job).cloned().unwrap_or_default();
    let stamp = Stamp {
        cluster,
        project: project.clone(),
        project_of_policy: policy.map(|policy| policy.project().clone()).unwrap_or_default(),
        policy: policy.map(|policy| policy.name.clone()),
        assigned_at: job.assigned_at,
        number: job.number,
    };
    let work = match &job.work {
        JobWork::Open { .. } => Work::Open,
        JobWork::BackUp { vm } => {
            let vm = records.resource(*vm)?;
            Work::BackUp(Box::new(VmBackup {
                vm: vm.id,
                name: vm.name.clone(),
                request: Secret::new(request_of(records, vm).to_string()),
                inheritance: vm.inheritance(),
                stamp,
                repositories: records.of_kind(Kind::Repository).map(|repository| repository.id).collect(),
            }))
        }
        JobWork::BackUpCluster => Work::BackUpCluster { stamp },
        JobWork::Replace(replacement) => {
            let disks = replacement
                .disks
                .iter()
                .filter_map(|disk| Some((disk.name.clone(), assigned_volume(&disk.volume)?)));
            Work::Restore { backup: replacement.backup.clone(), project, disks: disks.collect() }
        }
        JobWork::Verify(choice) => Work::Verify { choice: choice.clone() },
        JobWork::Delete { backup, .. } => Work::Delete { backup: backup.clone() },
        JobWork::Retain => {
            let (spec, _) = policy?.policy()?;
            Work::Retain {
                cluster,
                project: stamp.project_of_policy,
                policy: stamp.policy?,
                keep: spec.keep?,
                timezone: spec.timezone.clone(),
                pinned: being_restored(records),
                damaged: records.resource(job.repository)?.repository()?.1.damaged.iter().cloned().collect(),
            }
        }
        JobWork::Prune => Work::Prune,
    };
    let bandwidth = records.settings().backups.bandwidth.filter(|_| job.is_limited());
    Some(jobs::Job {
        id: job.id,
        repository: job_repository(records.resource(job.repository)?)?,
        bandwidth,
        work,
    })
}

/// The backups that a restore has yet to read.
pub fn being_restored(records: &Records) -> Vec<String> {
    let of_volumes = records.of_kind(Kind::Volume).filter_map(|volume| match &volume.volume()?.image {
        Some(Image::Backup(image)) if !volume.deleting => Some(image.backup.clone()),
        _ => None,
    });
    let of_jobs = records.jobs().filter_map(|job| match &job.work {
        JobWork::Replace(replacement) if job.end.is_none() => Some(replacement.backup.clone()),
        _ => None,
    });
    of_volumes.chain(of_jobs).collect()
}

/// A request file that would make the VM again, with its volumes, its NICs and their networks.
fn request_of(records: &Records, vm: &Resource) -> Value {
    let networks = records.members(vm).filter_map(|member| Some(member.nic()?.network));
    let networks = records.all(networks.collect::<std::collections::BTreeSet<_>>());
    let spec: Vec<_> =
        networks.chain(records.members(vm)).map(|resource| stated(records, resource)).collect();
    let annotations =
        records.request(&vm.owner).map(|request| request.annotations.rules()).unwrap_or_default();
    json!({"id": vm.owner.name, "annotations": annotations, "spec": spec})
}

fn stated(records: &Records, resource: &Resource) -> Map<String, Value> {
    let name_of = |id| records.reference_in(resource.project(), id);
    let mut stated = Map::new();
    stated.insert("type".to_owned(), json!(resource.spec().r#type()));
    stated.insert("id".to_owned(), json!(resource.id));
    stated.insert("name".to_owned(), json!(resource.name));
    stated.insert("labels".to_owned(), json!(resource.labels));
    stated.extend(resource.written_spec(name_of, Secrets::Shown));
    stated.shift_remove("image");
    if let Some(lease) = resource.lease() {
        stated.insert("hw_addr".to_owned(), json!(lease.mac));
        stated.insert("ip_addresses".to_owned(), json!(lease.addresses));
    }
    if let Some(vm) = resource.vm() {
        stated.insert("annotations".to_owned(), json!(vm.annotations.rules()));
        if resource.goal() != Some(Goal::Run) {
            stated.insert("status".to_owned(), json!("poweroff"));
        } else if !vm.is_kept_running {
            stated.shift_remove("status");
        }
    }
    stated
}
