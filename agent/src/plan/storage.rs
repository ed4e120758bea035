//! Plans shares and volumes.

use std::time::Duration;

use hostler_api::wire::State;
use hostler_drivers::Fault;
use hostler_drivers::vm::{Domain, Operation};
use hostler_drivers::volume::{DiskSource, Pool, Stored, Survey, cut_short};
use hostler_model::assigned::{Goal, Share, ShareDuty, Volume};

use hostler_model::kinds::{Download, Image};
use hostler_model::value::ByteSize;

use super::{Action, Blocker, DownloadState, Planner, reached};

/// The first node to call a new share blank makes its folder. A node where the path is no mount may only have
/// forgotten to mount it, so it gives the others this long to speak first.
const HEAD_START: Duration = Duration::from_secs(3);

impl<'a> Planner<'a> {
    pub(super) fn survey(&self, pool: &Pool) -> Result<&'a Survey, Blocker> {
        Ok(self
            .observed
            .pools
            .get(&pool.key())
            .ok_or_else(Blocker::quietly)?
            .as_ref()
            .map_err(Fault::clone)?)
    }

    /// Fails unless the volume's pool is there to be written to.
    pub(super) fn check_pool_of(&self, volume: &Volume) -> Result<(), Blocker> {
        let pool = self.pool_of(volume)?;
        match self.survey(&pool)? {
            Survey::Found { .. } => Ok(()),
            Survey::Unmounted | Survey::NoFolder { .. } => Err(not_mounted(&pool).into()),
        }
    }

    /// How much may still be written to the volume's pool.
    pub(super) fn room_of(&self, volume: &Volume) -> Option<ByteSize> {
        if let Survey::Found { room, .. } = self.survey(&self.pool_of(volume).ok()?).ok()? {
            Some(*room)
        } else {
            None
        }
    }

    pub(super) fn pools(&mut self) {
        let local = self.setup.local_pool();
        if matches!(self.survey(&local), Ok(Survey::NoFolder { .. })) {
            self.attempt(self.desired.assignment.node, Some(&local), Action::MakeFolder(local.clone()), "");
        }
        for share in &self.desired.assignment.shares {
            let outcome = self.share(share);
            self.report(share.id, None, outcome);
        }
        let point = |share| Some(Pool::on_share(share, self.setup.account).mount_point()?.to_owned());
        let points = self.desired.assignment.shares.iter().filter_map(point);
        self.plan.mounts = self.observed.has_asked.then(|| points.collect());
    }

    fn share(&mut self, share: &Share) -> Result<(State, String), Blocker> {
        let pool = Pool::on_share(share, self.setup.account);
        let offer_at = self.observed.first_seen.get(&pool.key()).copied().unwrap_or(self.now) + HEAD_START;
        let survey = match self.survey(&pool) {
            Ok(Survey::Unmounted) => {
                Err(self.attempt(share.id, Some(&pool), Action::Mount(pool.clone()), ""))
            }
            survey => survey,
        };
        match (survey, share.duty) {
            (Ok(Survey::Unmounted), _) => Err(Blocker::quietly()),
            (Ok(Survey::Found { .. }), ShareDuty::RemoveFolder) => self
                .clean_up(share.id, Some(&pool), Action::RemoveFolder(pool.clone()))
                .and(reached(State::Gone)),
            (Ok(Survey::NoFolder { .. }) | Err(Blocker::Fault(_)), ShareDuty::RemoveFolder) => {
                reached(State::Gone)
            }
            (Ok(Survey::Found { .. }), _) => reached(State::Ready),
            (Ok(Survey::NoFolder { .. }), ShareDuty::MakeFolder) => {
                Err(self.attempt(share.id, Some(&pool), Action::MakeFolder(pool.clone()), ""))
            }
            (Ok(Survey::NoFolder { is_on_a_mount: false }), ShareDuty::Use) if self.now < offer_at => {
                self.wake_at(offer_at);
                Err(Blocker::quietly())
            }
            (Ok(Survey::NoFolder { .. }), ShareDuty::Use) => Ok((State::Blank, not_mounted(&pool).message)),
            (Err(blocker), _) => Err(blocker),
        }
    }

    pub(super) fn volume(&mut self, volume: &Volume) {
        let outcome = self.volume_step(volume);
        // A download goes on while the volume waits for something else, such as the scheduler or its share.
        if let Some(Image::Url(download)) = &volume.image
            && outcome.is_err()
            && !(volume.made || volume.erase)
            && self.observed.downloads.contains_key(download)
        {
            self.plan.downloads.insert((**download).clone());
        }
        if let Err(blocker) = &outcome {
            self.disks.entry(volume.id).or_insert_with(|| Err(blocker.clone()));
        }
        self.report(volume.id, Some(volume.creation), outcome);
    }

    /// `None` if the volume's file does not exist.
    pub(super) fn find(&self, volume: &Volume, pool: &Pool) -> Result<Option<Stored>, Blocker> {
        Ok(self.entry(volume, pool)?.clone()?)
    }

    fn entry(&self, volume: &Volume, pool: &Pool) -> Result<&'a Result<Option<Stored>, Fault>, Blocker> {
        match self.survey(pool)? {
            Survey::Found { disks, .. } => disks.get(&pool.source_of(volume)).ok_or_else(Blocker::quietly),
            Survey::Unmounted => {
                let mounting = volume
                    .location
                    .share()
                    .and_then(|share| self.history.past(share, &Action::Mount(pool.clone())));
                Err(mounting
                    .and_then(|past| past.result.clone().err())
                    .map_or_else(Blocker::quietly, Blocker::Fault))
            }
            Survey::NoFolder { .. } if !volume.location.is_local() => Err(not_mounted(pool).into()),
            Survey::NoFolder { .. } => Err(Blocker::quietly()),
        }
    }

    fn volume_step(&mut self, volume: &Volume) -> Result<(State, String), Blocker> {
        let pool = self.pool_of(volume)?;
        let source = pool.source_of(volume);
        let found = self.entry(volume, &pool)?;
        if !volume.erase && self.lookup.users.get(&volume.id).is_some_and(|vm| self.is_unadopted(vm)) {
            return Err(Blocker::Waiting("waiting until its VM has been adopted".to_owned()));
        }
        match found.clone() {
            Ok(Some(_)) if self.is_frozen(volume.id) => reached(State::Ready),
            _ if self.is_frozen(volume.id) => Err(Blocker::quietly()),
            _ if volume.erase => self.erase(volume, &pool, matches!(found, Ok(None))),
            Err(fault) => Err(fault.into()),
            Ok(None) if volume.may_be_gone => reached(State::Gone),
            Ok(None) if volume.made => {
                let remedy = "put the file back, or delete the volume";
                Err(Fault::lasting(format!("{source} is missing, and will not be made again; {remedy}"))
                    .into())
            }
            // After a crash, the node would not know that it has it, and could not tell a restored scheduler.
            Ok(None) if !self.observed.is_stored => Err(Blocker::unstored()),
            // Another node may have made it since, and erased or moved it. A file here is then a blank one that came too late.
            Ok(_) if !volume.made && !volume.location.is_local() && self.observed.cut_off_since.is_some() => {
                Err(Blocker::Waiting("asking the scheduler".to_owned()))
            }
            Ok(None) if let Some(Image::Backup(image)) = &volume.image => {
                Err(self.await_restore(volume, &image.repository))
            }
            Ok(None) => {
                if let Some(Image::Url(download)) = &volume.image {
                    self.downloaded(download)?;
                }
                let doing = volume.image.as_ref().map(|image| format!("copying {image}")).unwrap_or_default();
                let action = match volume.image {
                    Some(Image::Volume(_)) => self.copy(volume, &pool)?,
                    _ => Action::Create(pool.clone(), volume.clone()),
                };
                let blocker = self.attempt(volume.id, Some(&pool), action, &doing);
                Err(match self.room_in_reach(volume) {
                    Some(_) => Blocker::Waiting("waiting for room that the trash takes".to_owned()),
                    None => blocker,
                })
            }
            Ok(Some(stored)) => self.keep(volume, &pool, stored),
        }
    }

    pub(super) fn downloaded(&mut self, download: &Download) -> Result<(), Blocker> {
        self.plan.downloads.insert(download.clone());
        match self.observed.downloads.get(download).ok_or_else(Blocker::quietly)? {
            DownloadState::Cached => Ok(()),
            DownloadState::Failed(fault) => Err(fault.clone().into()),
            DownloadState::InProgress { .. } if download.is_upload() => {
                Err(Blocker::Waiting("waiting for `hostler volume import`".to_owned()))
            }
            DownloadState::InProgress { received, length } => {
                let of = length.map(|length| format!(" of {}", length.human())).unwrap_or_default();
                Err(Blocker::Waiting(format!("downloading {download}: {}{of}", received.human())))
            }
        }
    }

    fn keep(&mut self, volume: &Volume, pool: &Pool, stored: Stored) -> Result<(State, String), Blocker> {
        let source = pool.source_of(volume);
        if !volume.made {
            self.plan.newly_made.push(volume.id);
        }
        if stored.is_cut_short {
            return Err(cut_short(&source).into());
        }
        if stored.size < volume.size {
            let action = match self.holder(&source)? {
                None => Action::Grow(pool.clone(), volume.clone()),
                Some(Domain { id, mark: Some(mark), .. })
                    if mark.cluster == self.desired.assignment.cluster =>
                {
                    Action::Operate {
                        vm: *id,
                        mark: *mark,
                        operation: Operation::GrowDisk { source, size: volume.size },
                    }
                }
                Some(foreign) => return Err(self.in_use(foreign, None)),
            };
            return Err(self.attempt(volume.id, Some(pool), action, "growing"));
        }
        // A step that has not ended may still have the file open.
        if self
            .history
            .busy
            .get(&volume.id)
            .is_some_and(|action| !matches!(action, Action::Claim(..) | Action::Reserve(..)))
        {
            return Err(Blocker::quietly());
        }
        if stored.lacks_reserve && volume.task.is_none() && self.observed.cut_off_since.is_none() {
            self.attempt(volume.id, Some(pool), Action::Reserve(pool.clone(), volume.clone()), "");
        }
        self.disks.insert(volume.id, Ok((source, stored.direct_io)));
        reached(State::Ready)
    }

    fn erase(&mut self, volume: &Volume, pool: &Pool, is_absent: bool) -> Result<(State, String), Blocker> {
        let source = pool.source_of(volume);
        if let Some(domain) = self.holder(&source)? {
            return Err(self.in_use(domain, Some(&source)));
        }
        self.await_worker(volume.id, true)?;
        if volume.to_trash && !is_absent {
            return if self.is_busy(volume.id) { Err(Blocker::quietly()) } else { reached(State::Trashed) };
        }
        let action = Action::Erase(pool.clone(), volume.clone());
        if !is_absent {
            return Err(self.attempt(volume.id, Some(pool), action, ""));
        }
        // A crash may have left a draft.
        self.clean_up(volume.id, Some(pool), action).and(reached(State::Gone))
    }

    /// Why a disk that `holder` has open cannot be used. It is a lasting fault, unless the holder is stopping or is
    /// letting go of the disk.
    pub(super) fn in_use(&self, holder: &Domain, disk: Option<&DiskSource>) -> Blocker {
        let drive =
            holder.drives.iter().find(|drive| Some(&drive.source) == disk && !holder.is_stuck_with(drive));
        match self.lookup.vms.get(&holder.id) {
            Some(vm) if vm.goal != Goal::Run => {
                Blocker::Waiting(format!("waiting for vm \"{}\" to stop", vm.name))
            }
            Some(vm) if drive.is_some_and(|drive| !self.lists(vm, &drive.source)) => {
                Blocker::Waiting(format!("waiting for vm \"{}\" to let go of it", vm.name))
            }
            Some(vm) => Fault::lasting(format!(
                "vm \"{}\" has the disk open until it stops; power it off once",
                vm.name
            ))
            .into(),
            None if self.desired.is_moving(holder.id) => Blocker::quietly(),
            None => Fault::lasting(format!("the domain {} has the disk open; stop it", holder.id)).into(),
        }
    }

    /// The domain that has a disk open. Until that is certain, the answer is to wait.
    pub(super) fn holder(&self, source: &DiskSource) -> Result<Option<&'a Domain>, Blocker> {
        if self.lookup.opening.contains(source) {
            return Err(Blocker::quietly());
        }
        self.hypervisor().map(|_| self.open_in(source))
    }
}

fn not_mounted(pool: &Pool) -> Fault {
    let remedy = match pool.mount_point() {
        Some(_) => "check that the server still exports the same folder",
        None => "check that the share is mounted on this node",
    };
    Fault::passing(format!("{} is not there; {remedy}", pool.key()))
}
