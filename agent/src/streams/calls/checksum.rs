//! Reads a published list of checksums for the scheduler.

use hostler_model::assigned::Assignment;
use hostler_model::kinds::{Checksum, Download};
use hostler_model::perimeter::Perimeter;
use hostler_model::value::Id;

use crate::observe::look_around;
use crate::plan::surroundings;
use crate::threads::blocking;
use crate::web::{Policy, listed_checksum};

/// The node's own assignment may have no perimeter, so the call brings one.
pub(super) async fn look_up(
    node: Id,
    download: &Download,
    perimeter: Box<Perimeter>,
) -> Result<Checksum, String> {
    let assignment = Assignment { perimeter: Some(perimeter), ..Assignment::empty(node, node, 0) };
    let names = surroundings::names(&assignment);
    let look = async {
        let seen = blocking(move || Ok(look_around(names, &[]))).await?;
        listed_checksum(download, &Policy::new(&assignment, &seen)).await
    };
    look.await.map_err(|fault| fault.message)
}
