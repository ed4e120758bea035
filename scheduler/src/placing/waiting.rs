//! The order of waiting requests, and why each waits.

use hostler_model::value::ProjectName;

use crate::records::{INCARNATION, Records, Request, RequestId};

/// Later than that of any waiting request, even one from the same file.
pub fn next_arrival(records: &Records) -> u64 {
    records.queue().last().map_or(0, |(arrival, _)| *arrival).max(records.revision()) + 1
}

pub fn set_waiting(records: &mut Records, id: &RequestId, waiting: Option<String>) {
    if let Some(request) = records.request(id).filter(|request| request.waiting != waiting) {
        records.put(Request { waiting, ..request.clone() });
    }
}

pub fn why_waiting(
    records: &Records,
    project: &ProjectName,
    requests: &[hostler_model::request::Request],
    verb: &str,
) -> Vec<String> {
    let why = |request: &hostler_model::request::Request| {
        let why = records.request(&RequestId::of(project, request))?.waiting.as_ref()?;
        Some(format!("request \"{}\" {verb}: {why}", request.id))
    };
    requests.iter().filter_map(why).collect()
}

/// Whether a request has been waiting since before the restore. It may have been deleted, or placed on a node that has
/// not been heard.
pub fn is_held_back(records: &Records, request: &Request) -> bool {
    request.waiting.is_some() && request.arrival / INCARNATION < records.incarnation()
}

/// A restore holds a waiting request back until it is applied again. This ends that.
pub fn stop_holding_back(records: &mut Records, id: &RequestId) {
    let is_closed = records.restore().is_some_and(|restore| restore.floor.is_some());
    if let Some(request) = records.request(id).filter(|request| is_closed && is_held_back(records, request)) {
        records.put(Request { arrival: next_arrival(records), ..request.clone() });
    }
}
