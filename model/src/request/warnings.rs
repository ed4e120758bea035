//! Finds what is valid in a request, and would still not do what its writer meant.

use super::RequestFile;
use crate::limits;
use crate::problem::{Place, Problem};
use crate::resource::{CloudInit, Spec};

/// How user data may begin for cloud-init or Cloudbase-Init to act on it.
const USER_DATA_HEADERS: &[&str] = &[
    "#cloud-config",
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "## template: jinja",
    "#ps1",
    "rem cmd",
];
/// How far into user data cloud-init looks for a MIME header.
const MIME_SEARCH_CHARS: usize = 4096;

impl RequestFile {
    /// Each has its position in the file.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings: Vec<Problem> = Vec::new();
        for (request, stated) in self.requests.iter().enumerate() {
            for (resource, vm) in stated.resources.iter().enumerate() {
                let Some(Spec::Vm(spec)) = &vm.spec else { continue };
                let Some(cloud_init) = &spec.cloud_init else { continue };
                for why in [ignored_user_data(cloud_init), damaged_key(cloud_init)].into_iter().flatten() {
                    let place = Place { request, resource, field: "cloud_init".to_owned() };
                    let mut warning = Problem::in_field(place, format!("vm \"{}\": {why}", vm.title()));
                    self.locate(&mut warning);
                    // The VMs that one `count` makes share their faults.
                    if !warnings.iter().any(|known| known.at == warning.at && known.message.ends_with(why)) {
                        warnings.push(warning);
                    }
                }
                if warnings.len() >= limits::PROBLEMS {
                    return warnings;
                }
            }
        }
        warnings
    }
}

fn ignored_user_data(cloud_init: &CloudInit) -> Option<&'static str> {
    let data = cloud_init.user_data.as_ref()?.expose().trim_start();
    let start = data.chars().take(MIME_SEARCH_CHARS).collect::<String>().to_lowercase();
    if start.is_empty()
        || start.contains("mime-version:")
        || USER_DATA_HEADERS.iter().any(|header| start.starts_with(header))
    {
        return None;
    }
    // These are gzip's first bytes, and `#cloud` and `#!/`, in base64.
    Some(if ["H4sI", "I2Nsb3Vk", "IyEv"].iter().any(|encoded| data.starts_with(encoded)) {
        "cloud-init will ignore `user_data`, since it is in base64; give the text itself"
    } else {
        "cloud-init will ignore `user_data`, since it has no header; begin it with a line `#cloud-config`, or with `#!`"
    })
}

fn damaged_key(cloud_init: &CloudInit) -> Option<&'static str> {
    let mut keys = cloud_init.ssh_authorized_keys.iter().filter_map(|line| CloudInit::key_in(line));
    let is_damaged = |(kind, data): (&str, &str)| {
        !kind.contains("-cert-") && ssh_key::PublicKey::from_openssh(&format!("{kind} {data}")).is_err()
    };
    keys.any(is_damaged)
        .then_some("one of its `ssh_authorized_keys` cannot be decoded; copy the whole line again")
}
