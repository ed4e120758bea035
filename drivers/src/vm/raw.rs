//! The calls on a domain that the bindings offer only as raw C.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;
use std::time::Duration;

use virt::domain::Domain;
use virt::error::Error;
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

/// Returns whether there was a job to end.
pub(super) fn abort_job(domain: &Domain) -> bool {
    // SAFETY: the domain is open.
    unsafe { sys::virDomainAbortJob(domain.as_ptr()) == 0 }
}
