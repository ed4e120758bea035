//! Finds what is valid in a request, and would still not do what its writer meant.

use super::RequestFile;
use crate::kinds::{Spec, StatedSpec};
use crate::limits;
use crate::problem::{Place, Problem};

/// Each comes after the field that it is about.
fn warnings_of(spec: &StatedSpec) -> Vec<(&'static str, String)> {
    match spec {
        Spec::Vm(vm) => vm
            .cloud_init
            .iter()
            .flat_map(|own| own.warnings())
            .map(|why| ("cloud_init", why.to_owned()))
            .collect(),
        Spec::Network(network) => {
            // Nobody mistypes the gateway of a single address into another subnet.
            let wide = network
                .subnets
                .iter()
                .filter(|subnet| subnet.cidr.prefix_len() < subnet.cidr.max_prefix_len());
            wide.filter_map(|subnet| {
                let (gateway, cidr) = (subnet.outside_gateway()?, subnet.cidr);
                Some((
                    "subnets",
                    format!(
                        "the gateway {gateway} is outside {cidr}, so guests are told that it is on their link"
                    ),
                ))
            })
            .collect()
        }
        _ => Vec::new(),
    }
}

impl RequestFile {
    /// Each has its position in the file.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings: Vec<Problem> = Vec::new();
        for (request, stated) in self.requests.iter().enumerate() {
            for (resource, own) in stated.resources.iter().enumerate() {
                for (field, why) in own.spec.iter().flat_map(warnings_of) {
                    let place = Place { request, resource, field: field.to_owned() };
                    let mut warning =
                        Problem::in_field(place, format!("{} \"{}\": {why}", own.kind(), own.title()));
                    self.locate(&mut warning);
                    // The VMs that one `count` makes share their faults.
                    if !warnings.iter().any(|known| known.at == warning.at && known.message.ends_with(&why)) {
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
