//! Describes every running domain, and lets no single one hold up the rest.
//!
//! From libvirt 11.0, asking for a domain's XML waits up to 30 s for whatever job the domain has. A domain that is
//! busy, or that misses its deadline, is read from the status that libvirtd keeps of it on disk.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::Error;
use virt::sys;

use super::daemon::{STATUSES, status_file};
use super::domain::child;
use super::{RunState, describe, is_gone, raw};

const DEADLINE: Duration = Duration::from_secs(2);

type Described = Result<Option<(String, RunState)>, Error>;

pub(super) fn describe_all(
    connect: &Connect,
    may_use_threads: bool,
) -> Result<Vec<(String, RunState)>, Error> {
    let handles = connect.list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE)?;
    // A call that is left waiting takes one of the five that libvirtd serves at once on a connection.
    let ask = |handle: &Domain| {
        let is_stuck = raw::busy_for(handle).is_some_and(|time| time >= DEADLINE);
        is_stuck.then(|| from_status(handle)).flatten().unwrap_or_else(|| describe(handle))
    };
    let described = if may_use_threads {
        ask_each(handles, ask, from_status, DEADLINE)
    } else {
        handles.iter().map(ask).collect()
    };
    described.into_iter().filter_map(Result::transpose).collect()
}

/// `None` if libvirtd keeps no status that can be read.
fn from_status(handle: &Domain) -> Option<Described> {
    let status = std::fs::read_to_string(status_file(STATUSES, &handle.get_name().ok()?)).ok()?;
    let xml = domain_in(&status)?.to_owned();
    Some(match handle.get_state() {
        Ok((state, reason)) => Ok(RunState::new(state, reason).map(|state| (xml, state))),
        Err(error) if is_gone(&error) => Ok(None),
        Err(error) => Err(error),
    })
}

fn domain_in(status: &str) -> Option<&str> {
    let document = roxmltree::Document::parse(status).ok()?;
    status.get(child(document.root_element(), "domain")?.range())
}

/// Asks about each item in turn, on another thread. One that takes too long is answered by `instead`, if that can,
/// and a new thread goes on with the rest.
fn ask_each<T: Send + Sync + 'static, A: Send + 'static>(
    items: Vec<T>,
    ask: fn(&T) -> A,
    instead: fn(&T) -> Option<A>,
    deadline: Duration,
) -> Vec<A> {
    let items = Arc::new(items);
    let mut answers = Vec::new();
    while answers.len() < items.len() {
        let (sender, heard) = mpsc::channel();
        let (rest, first) = (items.clone(), answers.len());
        drop(
            std::thread::Builder::new()
                .spawn(move || rest[first..].iter().try_for_each(|item| sender.send(ask(item)))),
        );
        while let Ok(answer) = heard.recv_timeout(deadline) {
            answers.push(answer);
        }
        if let Some(late) = items.get(answers.len()) {
            answers.push(instead(late).or_else(|| heard.recv().ok()).unwrap_or_else(|| ask(late)));
        }
    }
    answers
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_domain_that_never_answers_holds_up_no_other() {
        let domains = ["a", "busy", "c", "busy", "e"].map(|name| (name, Arc::new(Mutex::new(()))));
        let _jobs: Vec<_> =
            domains.iter().filter(|(name, _)| *name == "busy").map(|(_, job)| job.lock()).collect();
        let answers = ask_each(
            domains.to_vec(),
            |(name, job)| job.lock().map(|_| *name).unwrap(),
            |(name, _)| (*name == "busy").then_some("from its status"),
            Duration::from_millis(20),
        );
        assert_eq!(answers, ["a", "from its status", "c", "from its status", "e"]);
    }

    #[test]
    fn a_status_holds_the_domains_xml() {
        let status =
            "<domstatus state='running'><monitor/><domain type='kvm'><name>a</name></domain></domstatus>";
        assert_eq!(domain_in(status), Some("<domain type='kvm'><name>a</name></domain>"));
    }
}
