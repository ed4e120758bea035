//! Begins a restore from a backup's manifest, whose request has passed the same parser as any user's.
//!
//! What does not exist is applied as a request, with volumes whose image is the backup. Volumes that exist are replaced by
//! a job, which changes nothing until all the new files are complete.

use hostler_api::wire::{ApiError, BackupRestore, BackupView, ErrorCode, Manifest, Outcome};
use hostler_model::kinds::{self, BackupImage, Image, Kind, Location, Power, Spec};
use hostler_model::placement::Annotations;
use hostler_model::problem::list;
use hostler_model::request;
use hostler_model::request::{Request, RequestFile, Resource as Stated};
use hostler_model::value::{Creation, Id, Name, ProjectName, Reference};
use rand::RngExt;

use super::dispatch::{Wait, node_for_vm};
use super::order::{queue_by_hand, refused};
use crate::commands::{PendingErasure, apply_in_part};
use crate::context::Context;
use crate::placing::Placer;
use crate::records::{JobWork, Machine, NewDisk, Records, Replacement, RequestId, Resource};

type Result<T> = std::result::Result<T, ApiError>;
type StatedVolume = kinds::Volume<Option<Reference>>;

/// A backup, as a node has read it from its repository.
pub struct FoundBackup {
    pub repository: Id,
    pub view: BackupView,
    pub manifest: Manifest,
}

/// One restore on its way in.
struct Restore<'a> {
    project: &'a ProjectName,
    order: &'a BackupRestore,
    found: &'a FoundBackup,
    /// The request of the manifest, and its VM.
    saved: Request,
    vm: Stated,
    spec: kinds::Vm<Reference>,
    /// The VM did not exist, and has been made again.
    is_recreated: bool,
    outcome: Outcome,
}

fn invalid(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Invalid, why)
}

fn parse(file: &str) -> Result<Vec<Request>> {
    let first = |problems: Vec<_>| {
        refused(format!("the backup's VM cannot be stated here: {}", list(problems.iter().take(1))))
    };
    RequestFile::parse(file.as_bytes()).map(|file| file.requests).map_err(first)
}

pub(super) fn restore(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    order: &BackupRestore,
    found: &FoundBackup,
    context: &mut Context<'_>,
) -> Result<Outcome> {
    let mut restore = Restore::new(project, order, found)?;
    if order.local && order.share.is_some() {
        return Err(invalid("give either a share or `local`"));
    }
    let vm = placer.records.find(project, Kind::Vm, &order.vm.clone().into()).map(|vm| vm.id);
    match (&order.new_name, &order.volume, vm) {
        (Some(name), Some(_), _) => restore.as_new_volume(placer, name, context)?,
        (Some(name), None, _) => restore.as_new_vm(placer, name, context)?,
        (None, _, Some(vm)) => {
            if order.node.is_some() || order.share.is_some() || order.local {
                return Err(invalid(
                    "a restore in place leaves the VM and its disks where they are; add --as to make a new one elsewhere",
                ));
            }
            let volumes = restore.chosen_volumes()?;
            restore.in_place(placer.records, vm, &volumes, context)?;
        }
        (None, Some(_), None) => {
            return Err(refused(format!(
                "there is no vm \"{}\" to put the volume into; add --as to make a new volume",
                order.vm
            )));
        }
        (None, None, None) => restore.recreate(placer, context)?,
    }
    Ok(restore.outcome)
}

impl<'a> Restore<'a> {
    fn new(project: &'a ProjectName, order: &'a BackupRestore, found: &'a FoundBackup) -> Result<Self> {
        let no_vm = || refused("the backup's manifest states no VM");
        let saved = parse(&hostler_model::document::portable_json(&found.manifest.request))?
            .pop()
            .ok_or_else(no_vm)?;
        let vm = saved.resources.iter().find(|stated| stated.kind() == Kind::Vm).ok_or_else(no_vm)?.clone();
        let Some(Spec::Vm(spec)) = vm.spec.clone() else { return Err(no_vm()) };
        Ok(Self {
            project,
            order,
            found,
            saved,
            vm,
            spec: *spec,
            is_recreated: false,
            outcome: Outcome::default(),
        })
    }

    /// The resources of the manifest that these references mean.
    fn parts(&self, kind: Kind, references: &[Reference]) -> Vec<Stated> {
        let means = |reference: &Reference, stated: &Stated| match reference {
            Reference::Id(id) => stated.id == Some(*id),
            Reference::Name(name) => stated.name.as_ref() == Some(name),
        };
        let find = |reference| {
            self.saved.resources.iter().find(|stated| stated.kind() == kind && means(reference, stated))
        };
        references.iter().filter_map(find).cloned().collect()
    }

    /// The volumes to restore, in boot order.
    fn chosen_volumes(&self) -> Result<Vec<Stated>> {
        let all = self.parts(Kind::Volume, &self.spec.volumes);
        let Some(name) = &self.order.volume else { return Ok(all) };
        // An inline volume may be given by the name that it has in its VM's file.
        let full_names = [name.to_string(), format!("{}-{name}", self.vm.title())];
        let found =
            full_names.iter().find_map(|name| all.iter().find(|volume| volume.title().as_str() == name));
        let missing = || {
            let (id, names) = (&self.found.view.id, list(all.iter().map(Stated::title)));
            ApiError::new(
                ErrorCode::NotFound,
                format!("backup {id:.8} has no volume \"{name}\"; it has {names}"),
            )
        };
        Ok(vec![found.ok_or_else(missing)?.clone()])
    }

    /// A volume's spec with its size at the backup, and a place that this cluster has.
    fn volume_spec(&mut self, records: &Records, volume: &Stated) -> Result<StatedVolume> {
        let disk = self.found.manifest.disks.iter().find(|disk| disk.volume == volume.title());
        let (Some(Spec::Volume(spec)), Some(disk)) = (&volume.spec, disk) else {
            return Err(refused(format!(
                "the backup's manifest has no disk for volume \"{}\"",
                volume.title()
            )));
        };
        let location = match (&self.order.share, &spec.location) {
            (Some(share), _) => {
                Location::Share(Some(Reference::Id(records.need(self.project, Kind::Share, share)?.id)))
            }
            (None, Location::Share(Some(share))) if !self.order.local => {
                match records.find(self.project, Kind::Share, share) {
                    Some(share) => Location::Share(Some(Reference::Id(share.id))),
                    None => {
                        self.outcome.notes.push(format!(
                            "volume \"{}\" goes to its node's own disk, since there is no share \"{share}\"",
                            volume.title()
                        ));
                        Location::Local
                    }
                }
            }
            (None, _) => Location::Local,
        };
        Ok(kinds::Volume { location, size: disk.size, image: None, ..spec.clone() })
    }

    /// States a volume that is made from the backup.
    fn new_volume(
        &mut self,
        records: &Records,
        volume: &Stated,
        id: Option<Id>,
        name: Name,
    ) -> Result<Stated> {
        let image = BackupImage {
            repository: self.found.view.repository.clone(),
            backup: self.found.view.id.clone(),
            volume: volume.title(),
        };
        let spec = kinds::Volume {
            image: Some(Image::Backup(Box::new(image))),
            ..self.volume_spec(records, volume)?
        };
        Ok(Stated {
            id,
            name: Some(name),
            r#type: spec.location.r#type(),
            spec: Some(Spec::Volume(spec)),
            ..volume.clone()
        })
    }

    fn as_new_volume(
        &mut self,
        placer: &mut Placer<'_>,
        name: &Name,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let volumes = self.chosen_volumes()?;
        let stated = volumes
            .iter()
            .map(|volume| self.new_volume(placer.records, volume, None, name.clone()))
            .collect::<Result<_>>()?;
        check_free_request(placer.records, self.project, name)?;
        self.apply(placer, name.clone(), Annotations::default(), stated, context)
    }

    fn as_new_vm(&mut self, placer: &mut Placer<'_>, name: &Name, context: &mut Context<'_>) -> Result<()> {
        let records = &*placer.records;
        if let Some(other) = records.find(self.project, Kind::Vm, &name.clone().into()) {
            return Err(refused(format!("{other} exists; choose another name")));
        }
        check_free_request(records, self.project, name)?;
        let old_prefix = format!("{}-", self.vm.title());
        let rename = |part: &Stated| {
            let title = part.title();
            format!("{name}-{}", title.as_str().strip_prefix(&old_prefix).unwrap_or(title.as_str()))
                .parse::<Name>()
                .map_err(invalid)
        };
        let mut resources = self.missing_networks(records);
        for volume in self.chosen_volumes()? {
            resources.push(self.new_volume(records, &volume, None, rename(&volume)?)?);
        }
        for mut nic in self.parts(Kind::Nic, &self.spec.nics) {
            if let Some(Spec::Nic(spec)) = &mut nic.spec {
                spec.hw_addr = None;
                spec.ip_addresses.clear();
            }
            resources.push(Stated { id: None, name: Some(rename(&nic)?), ..nic });
        }
        let mut spec = self.spec_with(&resources);
        if !std::mem::take(&mut spec.ports).is_empty() {
            self.outcome
                .notes
                .push(format!("vm \"{name}\" forwards no ports, since those are the original's"));
        }
        resources.push(Stated {
            id: None,
            name: Some(name.clone()),
            spec: Some(Spec::Vm(Box::new(spec))),
            ..self.vm.clone()
        });
        self.apply(placer, name.clone(), self.saved.annotations.clone(), resources, context)
    }

    /// Makes a deleted VM again, with its ids and its addresses where those are free. `delete vm` keeps a VM's volumes and
    /// NICs, so they may still be there.
    fn recreate(&mut self, placer: &mut Placer<'_>, context: &mut Context<'_>) -> Result<()> {
        let records = &*placer.records;
        let free_id = |stated: &Stated| stated.id.filter(|id| records.resource(*id).is_none());
        let mut resources = self.missing_networks(records);
        let mut spec = kinds::Vm { volumes: Vec::new(), nics: Vec::new(), ..self.spec.clone() };
        let mut kept = Vec::new();
        for volume in self.chosen_volumes()? {
            match present(records, self.project, &volume) {
                Some(old) => {
                    spec.volumes.push(Reference::Id(old.id));
                    kept.push(volume);
                }
                None => {
                    spec.volumes.push(volume.title().into());
                    resources.push(self.new_volume(records, &volume, free_id(&volume), volume.title())?);
                }
            }
        }
        for nic in self.parts(Kind::Nic, &self.spec.nics) {
            let old = present(records, self.project, &nic);
            spec.nics.push(old.map_or_else(|| nic.title().into(), |old| Reference::Id(old.id)));
            if old.is_none() {
                resources.push(Stated { id: free_id(&nic), ..self.with_free_addresses(records, nic) });
            }
        }
        // It must not boot from the volumes that are yet to be replaced.
        if !kept.is_empty() {
            spec.status = Power::Poweroff;
            spec.is_kept_running = false;
        }
        let name = self.order.vm.clone();
        resources.push(Stated {
            id: free_id(&self.vm),
            name: Some(name.clone()),
            spec: Some(Spec::Vm(Box::new(spec))),
            ..self.vm.clone()
        });
        let annotations = records
            .request(&RequestId::new(self.project, &self.saved.id))
            .map_or(&self.saved.annotations, |request| &request.annotations)
            .clone();
        self.apply(placer, self.saved.id.clone(), annotations, resources, context)?;
        if kept.is_empty() {
            return Ok(());
        }
        let vm = placer.records.need(self.project, Kind::Vm, &name.into())?.id;
        self.is_recreated = true;
        self.in_place(placer.records, vm, &kept, context)
    }

    /// The VM's spec, with these volumes and NICs.
    fn spec_with(&self, resources: &[Stated]) -> kinds::Vm<Reference> {
        let of = |kind| {
            resources.iter().filter(|part| part.kind() == kind).map(|part| part.title().into()).collect()
        };
        kinds::Vm { volumes: of(Kind::Volume), nics: of(Kind::Nic), ..self.spec.clone() }
    }

    /// Networks are matched by name, and one that the cluster lacks is made as it was.
    fn missing_networks(&self, records: &Records) -> Vec<Stated> {
        let networks = self.saved.resources.iter().filter(|stated| stated.kind() == Kind::Network);
        let missing = networks
            .filter(|network| records.find(self.project, Kind::Network, &network.title().into()).is_none());
        missing
            .map(|network| Stated {
                id: network.id.filter(|id| records.resource(*id).is_none()),
                name: Some(network.title()),
                ..network.clone()
            })
            .collect()
    }

    fn with_free_addresses(&mut self, records: &Records, mut nic: Stated) -> Stated {
        let title = nic.title();
        let Some(Spec::Nic(spec)) = &mut nic.spec else { return nic };
        let before = spec.clone();
        spec.hw_addr.take_if(|mac| records.nic_with_mac(*mac).is_some());
        if let Some(network) = records.find(self.project, Kind::Network, &spec.network) {
            let is_in_it = |address| {
                network
                    .network()
                    .is_some_and(|own| own.subnets.is_empty() || own.subnet_of(address).is_some())
            };
            spec.ip_addresses.retain(|address| {
                is_in_it(*address) && records.nic_with_address(network.id, *address).is_none()
            });
        }
        if *spec != before {
            self.outcome.notes.push(format!(
                "nic \"{title}\" has other addresses than at the backup, since those are not free"
            ));
        }
        nic
    }

    /// `--node` only chooses where it starts out, and does not pin it there.
    fn apply(
        &mut self,
        placer: &mut Placer<'_>,
        id: Name,
        mut annotations: Annotations,
        mut resources: Vec<Stated>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let records = &*placer.records;
        let chosen = self
            .order
            .node
            .as_ref()
            .map(|name| records.need_node_for(self.project, &name.clone().into()))
            .transpose()?
            .map(|node| node.name.clone());
        let key = RequestId::new(self.project, &id);
        let is_new = records.request(&key).is_none();
        let unpin = |annotations: &mut Annotations| {
            annotations
                .node_name
                .take_if(|name| chosen.is_some() || records.find_node(&name.clone().into()).is_none());
            annotations.host_id.take_if(|id| chosen.is_some() || records.node(*id).is_none());
        };
        if is_new {
            unpin(&mut annotations);
        }
        let has_vm = resources.iter().any(|stated| stated.kind() == Kind::Vm);
        for stated in &mut resources {
            if let Some(other) = records.find(self.project, stated.kind(), &stated.title().into()) {
                return Err(refused(format!("{other} exists; choose another name, or delete that first")));
            }
            if let Some(Spec::Vm(vm)) = &mut stated.spec {
                unpin(&mut vm.annotations);
                // A lost installer must not keep a VM from being restored.
                let is_lost = |cdrom: &mut Image| matches!(cdrom, Image::Named(name) if records.nodes().all(|node| !node.facts.images.contains(name)));
                for lost in vm.hardware.cdroms.extract_if(.., is_lost) {
                    self.outcome.notes.push(format!("left out the CD-ROM {lost}, which no node has"));
                }
                vm.annotations.node_name = chosen.clone().or(vm.annotations.node_name.take());
            }
        }
        if !has_vm {
            annotations.node_name.clone_from(&chosen);
        }
        let request =
            Request { id: id.clone(), id_is_default: false, annotations, resources, nodes: Vec::new() };
        let inheritance = self.found.manifest.inheritance.as_ref();
        let applied = apply_in_part(
            placer,
            self.project,
            &parse(&request::to_json(&[request]))?,
            inheritance,
            context,
        )?;

        let records = &mut *placer.records;
        let Some(mut request) = records.request(&key).cloned() else { return Ok(()) };
        if let Some(why) = &request.waiting {
            return Err(refused(format!("nothing was restored, since no node can take it: {why}")));
        }
        if chosen.is_some() {
            for id in applied.changes.iter().filter_map(|change| change.id) {
                records.edit_vm(id, |vm, _| vm.annotations.node_name = None);
            }
            request.annotations.node_name.take_if(|_| !has_vm);
            records.put(request);
        }
        self.outcome.changes.extend(applied.changes);
        self.outcome.notes.extend(applied.notes);
        Ok(())
    }

    fn in_place(
        &mut self,
        records: &mut Records,
        vm: Id,
        volumes: &[Stated],
        context: &mut Context<'_>,
    ) -> Result<()> {
        let resource = records.need(self.project, Kind::Vm, &Reference::Id(vm))?;
        if let Err(Wait::Never(why) | Wait::Stuck(why) | Wait::Turn(why)) = node_for_vm(records, vm) {
            return Err(refused(format!(
                "{resource} cannot be restored in place, since {why}; add --as to make a new one"
            )));
        }
        records.check_confirmed(resource).map_err(refused)?;
        if records.is_being_restored(vm) {
            return Err(refused(format!("{resource} is being restored already; see `hostler backup jobs`")));
        }
        let mut erasure = PendingErasure::default();
        let disks = volumes
            .iter()
            .map(|volume| self.new_disk(records, resource, volume, &mut erasure, context))
            .collect::<Result<Vec<_>>>()?;
        erasure.check_consent(self.order.erase.as_deref())?;
        let machine = self.order.volume.is_none().then(|| Machine {
            hardware: self.spec.hardware.clone(),
            power: self.spec.status,
            is_kept_running: self.spec.is_kept_running,
            is_recreated: self.is_recreated,
        });
        let replacement = Replacement { vm, backup: self.found.view.id.clone(), disks, machine };
        self.outcome.changes.retain(|change| change.id != Some(vm));
        queue_by_hand(
            records,
            self.found.repository,
            JobWork::Replace(Box::new(replacement)),
            context,
            &mut self.outcome,
        );
        Ok(())
    }

    fn new_disk(
        &mut self,
        records: &Records,
        vm: &Resource,
        volume: &Stated,
        erasure: &mut PendingErasure,
        context: &mut Context<'_>,
    ) -> Result<NewDisk> {
        let StatedVolume { location, size, image: _, protect, iops } = self.volume_spec(records, volume)?;
        // A VM that has been renamed has renamed its inline volumes too.
        let renamed = volume
            .title()
            .as_str()
            .strip_prefix(&format!("{}-", self.vm.title()))
            .and_then(|rest| format!("{}-{rest}", vm.name).parse::<Name>().ok());
        let name = renamed.unwrap_or_else(|| volume.title());
        let old = present(records, self.project, &Stated { name: Some(name.clone()), ..volume.clone() });
        let mut spec = kinds::Volume { location: Location::Local, size, image: None, protect, iops };
        if let Location::Share(Some(Reference::Id(share))) = location {
            spec.location = Location::Share(share);
        }
        if let Some((old, old_spec)) = old.and_then(|old| Some((old, old.volume()?))) {
            check_replaceable(records, vm, old)?;
            spec = kinds::Volume {
                size,
                image: old_spec.image.clone().filter(|image| !matches!(image, Image::Backup(_))),
                ..old_spec.clone()
            };
            let view = &self.found.view;
            let mark = old.creation.0
                ^ u64::from_str_radix(view.id.get(..16).unwrap_or_default(), 16).unwrap_or_default();
            erasure.add(
                format!("what {old} has gained since backup {:.8} of {}", view.id, view.created_at),
                mark,
            );
        }
        let node = vm.node.and_then(|id| records.node(id));
        if let Some(share) = records
            .all(spec.location.share())
            .find(|share| node.is_some_and(|node| !node.facts.shares.contains(&share.id)))
        {
            return Err(refused(format!("the node of {vm} cannot use {share}; add --as to make a new VM")));
        }
        let free_id = volume.id.filter(|id| records.resource(*id).is_none());
        let id =
            old.map(|old| old.id).or(free_id).unwrap_or_else(|| Id::from_random(context.random.random()));
        let new = Resource::new(
            id,
            Creation(context.random.random()),
            name,
            vm.owner.clone(),
            Spec::Volume(spec),
            context.now,
        );
        Ok(NewDisk {
            name: volume.title(),
            volume: Resource { labels: volume.labels.clone().into(), ..new },
            replaces: old.map(|old| old.creation),
        })
    }
}

/// The resource that a part of a backup is today: the one with its id, or else with its name.
fn present<'a>(records: &'a Records, project: &ProjectName, stated: &Stated) -> Option<&'a Resource> {
    let by_id = stated.id.and_then(|id| records.find(project, stated.kind(), &Reference::Id(id)));
    by_id.or_else(|| records.find(project, stated.kind(), &stated.title().into()))
}

fn check_free_request(records: &Records, project: &ProjectName, id: &Name) -> Result<()> {
    match records.request(&RequestId::new(project, id)) {
        Some(_) => Err(refused(format!("there is a request \"{id}\"; choose another name"))),
        None => Ok(()),
    }
}

fn check_replaceable(records: &Records, vm: &Resource, old: &Resource) -> Result<()> {
    let why = match records.users_of(old.id).find(|user| user.id != vm.id) {
        Some(other) => format!("belongs to {other} by now; add --as to make a new VM"),
        None if old.volume().is_some_and(|spec| spec.protect) => {
            "is protected; apply it with `protect: false` first, or add --as".to_owned()
        }
        None if old.deleting || old.in_flight.is_some() || old.disk_move().is_some() => {
            "is being deleted or moved; try again later".to_owned()
        }
        None => return Ok(()),
    };
    Err(refused(format!("{old} {why}")))
}
