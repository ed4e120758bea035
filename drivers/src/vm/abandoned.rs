//! A launch that libvirtd died in before it had recorded QEMU's process.
//!
//! libvirt saves the status of a domain that it calls tainted that early. Its next daemon loads the status, and passes
//! over it for having no process. The domain stays "starting up" for good, and every call that would change it times
//! out, `destroy` too. No guest ever ran in it. So the status is given a process that cannot exist, and a daemon that
//! loads it then clears up as after any QEMU that has died.

use std::fs;
use std::path::{Path, PathBuf};

use hostler_model::value::Id;

use super::daemon::{self, DAEMON_FILE, STATUSES};
use super::domain_name;
use crate::Fault;

const NO_PROCESS: &str = " pid='0'";
/// Linux gives out none above 2^22.
const IMPOSSIBLE_PROCESS: &str = " pid='2147483647'";

pub(super) struct Abandoned {
    file: PathBuf,
    status: String,
}

impl Abandoned {
    /// For a domain that is starting up. `None` if the daemon that runs now will see to it.
    pub(super) fn find(vm: Id) -> Option<Self> {
        Self::find_in(Path::new(STATUSES), vm)
    }

    fn find_in(folder: &Path, vm: Id) -> Option<Self> {
        let file = daemon::status_file(folder, &domain_name(vm));
        let status = fs::read_to_string(&file).ok()?;
        let written = |file: &Path| fs::metadata(file).and_then(|file| file.modified()).ok();
        let was_loaded = written(&file)? < written(&folder.join(DAEMON_FILE))?;
        // A status that is mended and not loaded yet still needs the restart. Once loaded, it causes no other.
        let process = if was_loaded { NO_PROCESS } else { IMPOSSIBLE_PROCESS };
        let head = status.lines().find(|line| line.starts_with("<domstatus "))?;
        head.contains(process).then_some(Self { file, status })
    }

    /// Restarts the daemon, which guests outlive.
    pub(super) fn clear(self) -> Result<(), Fault> {
        tracing::warn!(
            "restarting libvirt, which cannot otherwise end the launch in {}",
            self.file.display()
        );
        self.mend().and_then(|()| daemon::restart()).map_err(|error| {
            Fault::passing(format!("cannot end a launch that libvirtd died in: {}", Fault::one_line(&error)))
        })
    }

    fn mend(&self) -> Result<(), String> {
        daemon::rewrite_status(&self.file, &self.status.replacen(NO_PROCESS, IMPOSSIBLE_PROCESS, 1))
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn only_a_launch_from_before_the_daemon_is_abandoned_and_it_causes_one_restart() {
        let folder = tempfile::tempdir().unwrap();
        let vm = Id(uuid::Uuid::from_u128(1));
        let file = daemon::status_file(&folder, &domain_name(vm));
        let launch = |pid| {
            let status = format!("<domstatus state='paused' pid='{pid}'>\n  <vcpu id='0' pid='0'/>\n");
            fs::write(&file, status).unwrap();
        };
        let start_daemon = |time| {
            fs::File::create(folder.path().join(DAEMON_FILE)).unwrap().set_modified(time).unwrap();
        };
        let find = || Abandoned::find_in(folder.path(), vm);
        let (now, minute) = (SystemTime::now(), Duration::from_secs(60));

        start_daemon(now - minute);
        assert!(find().is_none(), "nothing is saved yet");
        launch(0);
        assert!(find().is_none(), "this daemon is launching it");
        start_daemon(now + minute);
        launch(4321);
        assert!(find().is_none(), "the daemon reconnects to it");
        launch(0);
        find().unwrap().mend().unwrap();
        start_daemon(now - minute);
        assert!(find().is_some(), "the restart is still to come");
        start_daemon(now + minute);
        assert!(find().is_none(), "the restart is over");
    }
}
