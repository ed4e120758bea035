//! Finds the host's own firewall rules that drop what NAT guests send. A packet has to pass every table, so nothing
//! that Hostler accepts can overrule them.

use serde_json::Value;
use tokio::process::Command;

use super::rules::TABLE;
use super::ruleset::nft;
use crate::Fault;

/// How the names of Hostler's bridges begin.
const BRIDGES: &str = "hsb";

/// Names each chain that drops forwarded packets, and has no rule beside it that lets in those from Hostler's bridges.
pub async fn chains_that_break_nat() -> Result<Vec<String>, Fault> {
    let listing = nft(&["--json", "--terse", "list", "ruleset"]).await?;
    let mut chains = in_nftables(&serde_json::from_slice(&listing.stdout).map_err(Fault::passing)?);
    // Asking for a table that is not loaded would load it.
    if std::fs::read_to_string("/proc/net/ip_tables_names").is_ok_and(|names| names.contains("filter"))
        && let Ok(saved) = Command::new("iptables-legacy-save").args(["-t", "filter"]).output().await
        && legacy_drops(&String::from_utf8_lossy(&saved.stdout))
    {
        chains.push("FORWARD of iptables-legacy".to_owned());
    }
    Ok(chains)
}

fn in_nftables(ruleset: &Value) -> Vec<String> {
    let all = |kind: &'static str| {
        ruleset["nftables"].as_array().into_iter().flatten().filter_map(move |entry| entry.get(kind))
    };
    let steps = |rule: &Value| rule["expr"].as_array().cloned().unwrap_or_default();
    let lets_guests_out = |rule: &Value| {
        let is_from_guests = |step: &Value| {
            step["match"]["left"]["meta"]["key"] == "iifname"
                && step["match"]["right"].to_string().contains(BRIDGES)
        };
        steps(rule).iter().any(is_from_guests) && !steps(rule).iter().any(|step| step.get("drop").is_some())
    };
    let ends_all_with = |rule: &Value, verdicts: &[&str]| {
        steps(rule).iter().all(|step| step.get("match").is_none())
            && steps(rule).iter().any(|step| verdicts.iter().any(|verdict| step.get(verdict).is_some()))
    };
    let breaks_nat = |chain: &&Value| {
        let in_table = || {
            all("rule")
                .filter(|rule| (&rule["family"], &rule["table"]) == (&chain["family"], &chain["table"]))
        };
        let last = in_table()
            .filter(|rule| rule["chain"] == chain["name"])
            .find(|rule| ends_all_with(rule, &["accept", "drop", "reject"]));
        chain["hook"] == "forward"
            && (chain["family"] == "ip" || chain["family"] == "inet")
            && chain["table"] != TABLE
            && last.map_or(chain["policy"] == "drop", |rule| !ends_all_with(rule, &["accept"]))
            && !in_table().any(lets_guests_out)
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let name = |chain: &Value| {
        format!("{} of the table {} {}", text(&chain["name"]), text(&chain["family"]), text(&chain["table"]))
    };
    all("chain").filter(breaks_nat).map(name).collect()
}

fn legacy_drops(saved: &str) -> bool {
    saved.lines().any(|line| line.starts_with(":FORWARD DROP"))
        && !saved.lines().any(|line| line.contains(&format!("-i {BRIDGES}")) && line.ends_with("ACCEPT"))
}
