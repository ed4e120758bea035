//! Finds what is valid in a request, and would still not do what its writer meant.

use super::RequestFile;
use crate::kinds::Spec;
use crate::limits;
use crate::problem::{Place, Problem};

impl RequestFile {
    /// Each has its position in the file.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings: Vec<Problem> = Vec::new();
        for (request, stated) in self.requests.iter().enumerate() {
            for (resource, vm) in stated.resources.iter().enumerate() {
                let Some(Spec::Vm(spec)) = &vm.spec else { continue };
                let Some(cloud_init) = &spec.cloud_init else { continue };
                for why in cloud_init.warnings() {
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
