//! Lets `swtpm` use Hostler's files on a host that confines it with AppArmor, as Ubuntu does.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::Sockets;
use crate::Fault;

const PROFILE: &str = "/etc/apparmor.d/usr.bin.swtpm";
/// The profile includes this file, which is meant for a site's own rules.
const SITE_RULES: &str = "/etc/apparmor.d/local/usr.bin.swtpm";
/// It is there only while the kernel enforces profiles.
const LOADED_PROFILES: &str = "/sys/kernel/security/apparmor/profiles";

/// Adds Hostler's rules to the site's own, unless they are there already.
pub(super) fn admit_swtpm() -> Result<(), Fault> {
    if !Path::new(PROFILE).exists() || !Path::new(LOADED_PROFILES).exists() {
        return Ok(());
    }
    let rules = format!(
        "\n# Hostler's TPMs\n{}/tpm.* rwk,\n/**.firmware/tpm* rwk,\n/**/vms/*/tpm rwk,\n",
        Sockets::FOLDER
    );
    let failed = |error| Fault::passing(format!("cannot add rules to {SITE_RULES}: {error}"));
    let before =
        if Path::new(SITE_RULES).exists() { fs::read_to_string(SITE_RULES) } else { Ok(String::new()) };
    let before = before.map_err(failed)?;
    if before.contains(&rules) {
        return Ok(());
    }
    fs::write(SITE_RULES, format!("{before}{rules}")).map_err(failed)?;
    match Command::new("apparmor_parser").args(["--replace", PROFILE]).output() {
        Ok(ran) if ran.status.success() => Ok(()),
        ran => {
            // The next start tries again.
            fs::write(SITE_RULES, before).map_err(failed)?;
            let why =
                ran.map_or_else(|error| error.to_string(), |ran| String::from_utf8_lossy(&ran.stderr).into());
            Err(Fault::passing(format!("cannot load {PROFILE}: {}", Fault::one_line(&why))))
        }
    }
}
