//! What `agent.toml` makes of a host.
#![cfg(test)]

use hostler_agent::Config;
use hostler_model::value::ByteSize;

fn offer(settings: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("agent.toml");
    std::fs::write(&path, settings).unwrap();
    let config: Config = hostler_api::durable::read_toml(&path).map_err(|error| error.to_string())?.unwrap();
    let offer = config.offer(8, ByteSize::gib(32), ByteSize::gib(100));
    Ok(format!("{} {} {}", offer.cpus, offer.memory, offer.disk))
}

#[test]
fn a_node_offers_what_is_left_after_its_reserve_times_its_overcommit() {
    for (settings, expected) in [
        ("", "8 31GiB 100GiB"),
        ("reserve.cpus = 2\novercommit.cpus = 4", "24 31GiB 100GiB"),
        ("reserve = {memory = '4gb', disk = '20G'}\novercommit = {memory = 1.5, disk = 2}", "8 42GiB 160GiB"),
        ("capacity.memory = '8GiB'\nreserve.cpus = 99", "0 7GiB 100GiB"),
    ] {
        assert_eq!(offer(settings).as_deref(), Ok(expected), "{settings}");
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_line() {
    for (setting, cause) in [
        ("overcommit.cpus = 0.5", "from 1 to 100"),
        ("overcommit.cpus = nan", "from 1 to 100"),
        ("reserve.memory = '4'", "no unit"),
        ("allowed_vlans = '1-5000'", "not a set of VLANs"),
        ("upling = 'eno1'", "unknown field"),
    ] {
        let message = offer(&format!("# comment\n{setting}")).unwrap_err();
        assert!(message.contains("line 2"), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}
