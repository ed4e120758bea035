//! Asks the schedulers of promoted nodes whether they run, and whether they lead.

use std::time::Duration;

use futures_util::future::join_all;
use hostler_api::Address;
use hostler_api::tls::{self, Fingerprint};

use crate::records::Records;

/// A scheduler that is about to lead waits this long for the others.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Whether the scheduler leads. `None` if no scheduler of the cluster answers there.
pub async fn leads(ca_certificate: &str, scheduler: &Address, timeout: Duration) -> Option<bool> {
    let tls = tls::client_config(Fingerprint::of_certificate(ca_certificate).ok()?, None).ok()?;
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().timeout(timeout).build().ok()?;
    Some(client.get(format!("https://{scheduler}/v1/leader")).send().await.ok()?.status().is_success())
}

/// The first of these that says that it leads. It may not be called from a task.
pub fn leader_among(ca_certificate: &str, schedulers: Vec<Address>) -> Option<Address> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let answers = runtime
        .block_on(join_all(schedulers.iter().map(|scheduler| leads(ca_certificate, scheduler, TIMEOUT))));
    schedulers.into_iter().zip(answers).find_map(|(scheduler, answer)| answer?.then_some(scheduler))
}

/// A member of these records that leads, from whichever store.
pub fn other_leader(records: &Records) -> Option<Address> {
    leader_among(&records.settings().ca_certificate, records.control_plane()?.servers())
}
