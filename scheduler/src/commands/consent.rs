//! A command that would erase data is refused until its caller has agreed to that very loss.

use std::collections::BTreeSet;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, Erasure, ErrorCode};
use hostler_model::problem::list;

/// The volumes with data that one command erases.
#[derive(Default)]
pub struct PendingErasure {
    volumes: Vec<String>,
    creations: BTreeSet<u64>,
}

impl PendingErasure {
    /// `mark` tells this loss from any other.
    pub fn add(&mut self, what: String, mark: u64) {
        self.volumes.push(what);
        self.creations.insert(mark);
    }

    pub fn into_volumes(self) -> Vec<String> {
        self.volumes
    }

    pub fn check_consent(self, given: Option<&str>) -> Result<(), ApiError> {
        if self.volumes.is_empty() {
            return Ok(());
        }
        let creations: Vec<u8> = self.creations.iter().flat_map(|creation| creation.to_be_bytes()).collect();
        let consent = Fingerprint::of(&creations).to_string();
        if given == Some(Erasure::ANY) || given == Some(&consent) {
            return Ok(());
        }
        let message = format!("this would erase {}; agree to it with `erase`", list(&self.volumes));
        Err(ApiError {
            erasure: Some(Box::new(Erasure { volumes: self.volumes, consent })),
            ..ApiError::new(ErrorCode::NeedsConsent, message)
        })
    }
}
