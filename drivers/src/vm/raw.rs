//! The calls on a domain that the bindings offer only as raw C.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::time::Duration;

use virt::domain::Domain;
use virt::error::{Error, ErrorNumber};
use virt::sys;

/// More than a domain of Hostler's has.
const DISKS: usize = 64;

/// The device names of the disks that have failed for anything but a lack of room.
pub(super) fn failed_disks(domain: &Domain) -> Result<Vec<String>, Error> {
    let mut errors = [sys::virDomainDiskError { disk: null_mut(), error: 0 }; DISKS];
    // SAFETY: the domain is open, and the array has the length that is passed with it.
    let count = unsafe { sys::virDomainGetDiskErrors(domain.as_ptr(), errors.as_mut_ptr(), DISKS as u32, 0) };
    let count = usize::try_from(count).map_err(|_| Error::last_error())?;
    let read = |entry: &sys::virDomainDiskError| {
        // SAFETY: libvirt has put a C string in each entry that it counted, for the caller to free once.
        let name = unsafe {
            let name = CStr::from_ptr(entry.disk).to_string_lossy().into_owned();
            nix::libc::free(entry.disk.cast());
            name
        };
        (entry.error.cast_unsigned() != sys::VIR_DOMAIN_DISK_ERROR_NO_SPACE).then_some(name)
    };
    Ok(errors.iter().take(count).filter(|entry| !entry.disk.is_null()).filter_map(read).collect())
}

/// How long a job has had the domain, if one has. The call itself waits for no job.
pub(super) fn busy_for(domain: &Domain) -> Option<Duration> {
    let mut info = sys::virDomainControlInfo { state: 0, details: 0, stateTime: 0 };
    // SAFETY: the domain is open, and `info` is of the type that the call fills.
    let has_answered = unsafe { sys::virDomainGetControlInfo(domain.as_ptr(), &raw mut info, 0) == 0 };
    let is_busy = matches!(info.state, sys::VIR_DOMAIN_CONTROL_JOB | sys::VIR_DOMAIN_CONTROL_OCCUPIED);
    (has_answered && is_busy).then(|| Duration::from_millis(info.stateTime))
}

/// Limits the reads and writes of a disk in a second. Zero is no limit.
pub(super) fn limit_iops(domain: &Domain, device: &str, iops: u32) -> Result<(), Error> {
    let device = c_text(device);
    let (mut parameters, mut count, mut room) = (null_mut(), 0, 0);
    let name = c"total_iops_sec";
    // SAFETY: the domain is open, and both strings outlive the calls. libvirt makes the array, and it is freed once.
    unsafe {
        if sys::virTypedParamsAddULLong(
            &raw mut parameters,
            &raw mut count,
            &raw mut room,
            name.as_ptr(),
            iops.into(),
        ) < 0
        {
            return Err(Error::last_error());
        }
        let status = sys::virDomainSetBlockIoTune(
            domain.as_ptr(),
            device.as_ptr(),
            parameters,
            count,
            sys::VIR_DOMAIN_AFFECT_LIVE,
        );
        let result = if status == 0 { Ok(()) } else { Err(Error::last_error()) };
        sys::virTypedParamsFree(parameters, count);
        result
    }
}

/// These counts of the domain's job. One that it lacks is zero, and so are all if it has no job.
///
/// The bindings' own call makes a vector from a null pointer when there is no job, as after a cancelled migration.
pub(super) fn job_counts<const N: usize>(domain: &Domain, names: [&CStr; N]) -> Option<[u64; N]> {
    let (mut kind, mut parameters, mut count) = (0, null_mut(), 0);
    // SAFETY: the domain is open. libvirt allocates `count` parameters, which are read only by libvirt, and freed once.
    unsafe {
        if sys::virDomainGetJobStats(domain.as_ptr(), &mut kind, &mut parameters, &mut count, 0) < 0 {
            return None;
        }
        let counts = names.map(|name| {
            let mut value = 0;
            sys::virTypedParamsGetULLong(parameters, count, name.as_ptr(), &mut value);
            value
        });
        sys::virTypedParamsFree(parameters, count);
        Some(counts)
    }
}

/// Returns whether there was a job to end.
pub(super) fn abort_job(domain: &Domain) -> bool {
    // SAFETY: the domain is open.
    unsafe { sys::virDomainAbortJob(domain.as_ptr()) == 0 }
}

/// The XML that Hostler writes never holds a NUL.
fn c_text(xml: &str) -> CString {
    CString::new(xml).unwrap_or_default()
}

pub(super) fn begin_backup(domain: &Domain, job: &str, checkpoint: &str) -> Result<(), Error> {
    let (job, checkpoint) = (c_text(job), c_text(checkpoint));
    // SAFETY: the domain is open, and both strings outlive the call.
    let status = unsafe { sys::virDomainBackupBegin(domain.as_ptr(), job.as_ptr(), checkpoint.as_ptr(), 0) };
    if status == 0 { Ok(()) } else { Err(Error::last_error()) }
}

/// The description of the domain's backup job, if it has one.
pub(super) fn backup_xml(domain: &Domain) -> Result<Option<String>, Error> {
    // SAFETY: the domain is open.
    let xml = unsafe { sys::virDomainBackupGetXMLDesc(domain.as_ptr(), 0) };
    if xml.is_null() {
        let error = Error::last_error();
        return if error.code() == ErrorNumber::NoDomainBackup { Ok(None) } else { Err(error) };
    }
    // SAFETY: libvirt has returned a C string, for the caller to free once.
    unsafe {
        let text = CStr::from_ptr(xml).to_string_lossy().into_owned();
        nix::libc::free(xml.cast());
        Ok(Some(text))
    }
}

/// Tells libvirt of a bitmap that exists.
pub(super) fn redefine_checkpoint(domain: &Domain, xml: &str) -> Result<(), Error> {
    let xml = c_text(xml);
    // SAFETY: the domain is open, the string outlives the call, and the checkpoint that it returns is freed once.
    unsafe {
        let checkpoint = sys::virDomainCheckpointCreateXML(
            domain.as_ptr(),
            xml.as_ptr(),
            sys::VIR_DOMAIN_CHECKPOINT_CREATE_REDEFINE,
        );
        if checkpoint.is_null() {
            return Err(Error::last_error());
        }
        sys::virDomainCheckpointFree(checkpoint);
    }
    Ok(())
}

/// Makes libvirt forget the checkpoints with these names. Their bitmaps stay.
pub(super) fn forget_checkpoints(domain: &Domain, is_meant: fn(&str) -> bool) -> Result<(), Error> {
    let mut list = null_mut();
    // SAFETY: the domain is open, and `list` is where the call puts its array.
    let count = unsafe { sys::virDomainListAllCheckpoints(domain.as_ptr(), &raw mut list, 0) };
    let count = usize::try_from(count).map_err(|_| Error::last_error())?;
    let mut result = Ok(());
    for index in 0..count {
        // SAFETY: the array has `count` checkpoints, each for the caller to free once. A name lives as long as its checkpoint.
        unsafe {
            let checkpoint = *list.add(index);
            let is_meant =
                is_meant(&CStr::from_ptr(sys::virDomainCheckpointGetName(checkpoint)).to_string_lossy());
            if is_meant
                && sys::virDomainCheckpointDelete(checkpoint, sys::VIR_DOMAIN_CHECKPOINT_DELETE_METADATA_ONLY)
                    < 0
            {
                result = Err(Error::last_error());
            }
            sys::virDomainCheckpointFree(checkpoint);
        }
    }
    // SAFETY: the array is the caller's to free once.
    unsafe { nix::libc::free(list.cast()) };
    result
}

/// Begins to mirror a disk into a file that exists. Each write of the guest then waits for both files.
pub(super) fn begin_mirror(domain: &Domain, device: &str, target: &str) -> Result<(), Error> {
    let (device, target) = (c_text(device), c_text(target));
    let flags = sys::VIR_DOMAIN_BLOCK_COPY_REUSE_EXT
        | sys::VIR_DOMAIN_BLOCK_COPY_TRANSIENT_JOB
        | sys::VIR_DOMAIN_BLOCK_COPY_SYNCHRONOUS_WRITES;
    // SAFETY: the domain is open, both strings outlive the call, and no parameters are passed.
    let status = unsafe {
        sys::virDomainBlockCopy(domain.as_ptr(), device.as_ptr(), target.as_ptr(), null_mut(), 0, flags)
    };
    if status == 0 { Ok(()) } else { Err(Error::last_error()) }
}

/// The bytes that a disk's block job has done, and its total. Both are zero if it has none.
pub(super) fn job_progress(domain: &Domain, device: &str) -> Result<(u64, u64), Error> {
    let (device, mut info) =
        (c_text(device), sys::virDomainBlockJobInfo { type_: 0, bandwidth: 0, cur: 0, end: 0 });
    // SAFETY: the domain is open, the string outlives the call, and `info` is of the type that the call fills.
    let status = unsafe { sys::virDomainGetBlockJobInfo(domain.as_ptr(), device.as_ptr(), &raw mut info, 0) };
    if status >= 0 { Ok((info.cur, info.end)) } else { Err(Error::last_error()) }
}

/// Returns when a disk's block job has ended. With `pivot`, the disk is its mirror from then on.
pub(super) fn end_job(domain: &Domain, device: &str, pivot: bool) -> Result<(), Error> {
    let (device, flags) = (c_text(device), if pivot { sys::VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT } else { 0 });
    // SAFETY: the domain is open, and the string outlives the call.
    let status = unsafe { sys::virDomainBlockJobAbort(domain.as_ptr(), device.as_ptr(), flags) };
    if status == 0 { Ok(()) } else { Err(Error::last_error()) }
}
