//! What is acknowledged is stored, once.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::scheduler::Scheduler;
use crate::support::{Terminal, until};

const NETWORK: &str =
    "spec: [{type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/16}]}]";

fn vm(name: &str) -> String {
    format!("spec: [{{type: vm, name: {name}, vcpus: 1, memory: 1g, nics: [{{network: net}}]}}]")
}

#[test]
fn parallel_creates_never_get_the_same_id_or_address() {
    let scheduler = Scheduler::start();
    let terminal = &scheduler.terminal;
    terminal.apply(NETWORK, &[]).ok();
    std::thread::scope(|scope| {
        // Each name is applied twice at once.
        for number in 0..32 {
            scope.spawn(move || terminal.apply(&vm(&format!("vm{}", number / 2)), &[]).ok());
        }
    });
    let nics = terminal.list("nics");
    for field in ["id", "hw_addr", "addresses"] {
        assert_eq!(
            (nics.len(), nics.iter().map(|nic| nic[field].to_string()).collect::<BTreeSet<_>>().len()),
            (16, 16),
            "{field}"
        );
    }
}

#[test]
fn a_scheduler_killed_under_a_stream_of_applies_loses_none_that_it_acknowledged() {
    let mut scheduler = Scheduler::start();
    scheduler.terminal.apply(NETWORK, &[]).ok();
    let acknowledged = Mutex::new(BTreeSet::new());
    let terminal =
        Terminal { binary: scheduler.terminal.binary.clone(), config: scheduler.terminal.config.clone() };
    for round in 1..=3 {
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let (acknowledged, terminal) = (&acknowledged, &terminal);
                scope.spawn(move || {
                    let names = (0..200).map(|number| format!("vm-{round}-{writer}-{number}"));
                    for name in names.take_while(|name| terminal.apply(&vm(name), &[]).code == Some(0)) {
                        acknowledged.lock().unwrap().insert(name);
                    }
                });
            }
            until("more are acknowledged", || acknowledged.lock().unwrap().len() >= round * 15);
            scheduler.kill();
        });
        scheduler.restart();
        let stored: BTreeSet<_> =
            terminal.list("vms").iter().map(|vm| vm["name"].as_str().unwrap().to_owned()).collect();
        assert!(stored.is_superset(&acknowledged.lock().unwrap()));
        assert_eq!(terminal.list("nics").len(), stored.len(), "a request was stored in part");
    }
}
