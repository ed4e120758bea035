//! The counts of the packets that firewalls have dropped at each tap.

use std::collections::BTreeMap;

use hostler_model::kinds::firewall::Direction;
use serde_json::Value;

use super::{Tracker, table};
use crate::Fault;
use crate::network::ruleset::nft;

pub(super) fn name(tap: &str, direction: Direction) -> String {
    format!("{tap}_{direction}")
}

/// By tap, and by the direction in which the packets were travelling.
pub async fn dropped_packets(tracker: Tracker) -> Result<BTreeMap<(String, Direction), u64>, Fault> {
    let family = serde_json::to_value(tracker.family()).map_err(Fault::passing)?;
    let listing = nft(&[
        "--json",
        "--terse",
        "list",
        "counters",
        "table",
        family.as_str().unwrap_or_default(),
        table::NAME,
    ])
    .await?;
    let listing: Value = serde_json::from_slice(&listing.stdout).map_err(Fault::passing)?;
    let count = |entry: &Value| {
        let (tap, direction) = entry["counter"]["name"].as_str()?.split_once('_')?;
        Some(((tap.to_owned(), direction.parse().ok()?), entry["counter"]["packets"].as_u64()?))
    };
    Ok(listing["nftables"].as_array().into_iter().flatten().filter_map(count).collect())
}
