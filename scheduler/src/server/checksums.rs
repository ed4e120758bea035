//! Pins the checksum of each image that a request gives with a list of `checksums`.
//!
//! The scheduler calls no server that a user names, so a node reads the list. A volume that is made already, and a CD-ROM that its VM has
//! already, keep the checksum that they have.

use std::collections::BTreeMap;
use std::time::Duration;

use hostler_api::wire::{ApiError, ErrorCode, StreamKind};
use hostler_model::capability::Capability;
use hostler_model::kinds::volume::public_url;
use hostler_model::kinds::{Checksum, Download};
use hostler_model::node::Condition;
use hostler_model::perimeter::Perimeter;
use hostler_model::request::RequestFile;
use hostler_model::value::{Id, ProjectName};

use super::{Refusal, State, calls};
use crate::assignment::whole_perimeter;
use crate::authorize::Caller;
use crate::records::Records;

const DEADLINE: Duration = Duration::from_secs(20);
/// The most images of one file whose lists are read.
const MOST_IMAGES: usize = 32;

fn unpinned(file: &mut RequestFile) -> impl Iterator<Item = &mut Download> {
    let resources = file.requests.iter_mut().flat_map(|request| &mut request.resources);
    resources.flat_map(|resource| resource.downloads_mut()).filter(|download| !download.is_pinned())
}

fn keep_pins(records: &Records, project: &ProjectName, file: &mut RequestFile) {
    for stated in file.requests.iter_mut().flat_map(|request| &mut request.resources) {
        let Some(known) = records.find(project, stated.kind(), &stated.reference()) else { continue };
        let image = known.volume().and_then(|volume| volume.download()).filter(|_| known.is_made());
        let pinned: Vec<_> =
            image.into_iter().chain(known.vm().into_iter().flat_map(|vm| vm.hardware.downloads())).collect();
        for download in stated.downloads_mut().filter(|download| !download.is_pinned()) {
            if let Some(old) =
                pinned.iter().find(|old| (&old.url, &old.checksums) == (&download.url, &download.checksums))
            {
                download.checksum = old.checksum.clone();
            }
        }
    }
}

fn reader(records: &Records) -> Option<(Id, Box<Perimeter>)> {
    let able = records.nodes().filter(|node| {
        node.condition == Condition::Ready && node.facts.capabilities.contains(Capability::Images)
    });
    Some((able.min_by_key(|node| node.unschedulable)?.id, whole_perimeter(records, false)))
}

async fn look_up(
    service: &State,
    reader: Option<&(Id, Box<Perimeter>)>,
    download: &Download,
) -> Result<Checksum, String> {
    let (node, perimeter) = reader
        .cloned()
        .ok_or("a node has to do that, and no node is ready that can; give `sha256` instead")?;
    let call = StreamKind::Checksum { download: Box::new(download.clone()), perimeter };
    let answer = tokio::time::timeout(DEADLINE, calls::ask(service, node, call)).await;
    let answer = answer.map_err(|_| "its server has not answered in time")??;
    let checksum: Checksum =
        serde_json::from_slice::<Result<_, String>>(&answer).map_err(|_| "the node has broken off")??;
    Checksum::stated(checksum.digest(), checksum.digest().len()).map_err(|why| why.to_string())
}

pub(super) async fn pin(
    service: &State,
    caller: &Caller,
    mut file: RequestFile,
) -> Result<RequestFile, Refusal> {
    if unpinned(&mut file).next().is_none() {
        return Ok(file);
    }
    let job = service.view(caller, move |viewer| {
        keep_pins(viewer.records, &viewer.caller.project, &mut file);
        Ok((file, reader(viewer.records)))
    });
    let (mut file, reader) = job.await?;
    let mut found =
        BTreeMap::from_iter(unpinned(&mut file).map(|download| (download.clone(), Checksum::UNKNOWN)));
    if found.len() > MOST_IMAGES {
        let message = format!(
            "this is past the limit of {MOST_IMAGES} new images with `checksums`; give some a `sha256`"
        );
        return Err(Refusal::new(ErrorCode::Invalid, message));
    }
    for (download, checksum) in &mut found {
        let list = public_url(download.checksums.as_deref().unwrap_or_default());
        *checksum = look_up(service, reader.as_ref(), download).await.map_err(|why| {
            ApiError::new(ErrorCode::Refused, format!("cannot take a checksum from {list}: {why:.500}"))
        })?;
    }
    for download in unpinned(&mut file) {
        download.checksum = found[download].clone();
    }
    Ok(file)
}
