//! Several scheduler processes on one etcd.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::{Child, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use hostler_api::{Address, ClientConfig};
use hostler_model::request::RequestFile;

use crate::etcd::{Etcd, own_loopback};
use crate::support::{BINARY, Ran, Terminal, holds_text, run, until, until_some};
use crate::{freeze, signal};

const NETWORK: &str =
    "spec: [{type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/16}]}]";

struct Scheduler {
    address: String,
    folder: tempfile::TempDir,
    process: Option<Child>,
}

impl Scheduler {
    /// None is started, and each has the SQLite store.
    fn several<const N: usize>() -> [Self; N] {
        let all = [(); N].map(|()| Self {
            address: format!("{}:7443", own_loopback()),
            folder: tempfile::tempdir().unwrap(),
            process: None,
        });
        for one in &all {
            let settings = format!(
                "listen = {:?}\nadvertise = {:?}\n",
                one.address,
                all.each_ref().map(|own| &own.address)
            );
            fs::write(one.folder.path().join("scheduler.toml"), settings).unwrap();
        }
        all
    }

    fn use_etcd(&self, etcd: &Etcd) {
        let file = self.folder.path().join("scheduler.toml");
        fs::write(&file, fs::read_to_string(&file).unwrap() + &etcd.settings().unwrap()).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments)
            .env("HOSTLER_SETTINGS_DIR", self.folder.path())
            .env("HOSTLER_STATE_DIR", self.folder.path());
        command
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments), b"")
    }

    fn start(&mut self) {
        let log = self.folder.path().join("log");
        let started = self.command(&["scheduler"]).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let process = self.process.insert(started);
        until("the scheduler listens", || {
            assert_eq!(process.try_wait().unwrap(), None, "{}", fs::read_to_string(&log).unwrap());
            holds_text(&log, "listening on")
        });
    }

    fn kill(&mut self) {
        drop(self.process.take().map(|mut process| process.kill().and_then(|()| process.wait())));
    }

    fn terminal(&self) -> Terminal {
        Terminal { binary: BINARY.into(), config: self.folder.path().join("scheduler/admin.toml") }
    }

    fn leads(&self) -> bool {
        let url = format!("https://{}/v1/leader", self.address);
        run(Command::new("curl").args(["-skf", "--noproxy", "*", "--max-time", "2", &url]), b"").code
            == Some(0)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            log.lines()
                .filter(|line| !line.contains("actor="))
                .for_each(|line| eprintln!("{}: {line}", self.address));
        }
    }
}

fn cluster<const N: usize>(etcd: &Etcd) -> [Scheduler; N] {
    Scheduler::several().map(|mut scheduler| {
        scheduler.use_etcd(etcd);
        scheduler.start();
        scheduler
    })
}

fn vm(name: &str) -> String {
    format!("spec: [{{type: vm, name: {name}, vcpus: 1, memory: 1g, nics: [{{network: net}}]}}]")
}

fn names(terminal: &Terminal, kind: &str) -> BTreeSet<String> {
    terminal.list(kind).iter().map(|one| one["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_stream_of_applies_goes_on_through_a_killed_and_a_frozen_leader_and_loses_none() {
    let etcd = Etcd::start(&[]).unwrap();
    let mut all = cluster::<3>(&etcd);
    let terminal = all[0].terminal();
    terminal.apply(NETWORK, &[]).ok();
    let (acknowledged, is_over) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    let until_more = || {
        let before = acknowledged.lock().unwrap().len();
        until("more are acknowledged", || acknowledged.lock().unwrap().len() > before + 10);
    };
    std::thread::scope(|scope| {
        for writer in 0..2 {
            let (acknowledged, terminal, is_over) = (&acknowledged, &terminal, &is_over);
            scope.spawn(move || {
                for name in (0..1000)
                    .map(|number| format!("vm-{writer}-{number}"))
                    .take_while(|_| !is_over.load(Ordering::Relaxed))
                {
                    // The client sees each election through by itself.
                    terminal.apply(&vm(&name), &[]).ok();
                    acknowledged.lock().unwrap().insert(name);
                }
            });
        }
        for is_frozen in [false, true] {
            until_more();
            let old = until_some("one leads", || all.iter().position(Scheduler::leads));
            match &all[old].process {
                Some(process) if is_frozen => freeze(process),
                _ => all[old].kill(),
            }
            until_more();
            match &all[old].process {
                Some(process) => signal(process, "-CONT"),
                None => all[old].start(),
            }
            until("it stands by", || {
                holds_text(&all[old].folder.path().join("log"), "standing by") && !all[old].leads()
            });
        }
        until_more();
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(names(&terminal, "vms"), *acknowledged.lock().unwrap());
    assert_eq!(names(&terminal, "nics").len(), acknowledged.lock().unwrap().len());
}

#[test]
fn a_leader_that_is_stopped_hands_over_without_its_lease_running_out_and_the_standby_loads_nothing() {
    let etcd = Etcd::start(&[]).unwrap();
    let mut all = Scheduler::several::<2>().map(|mut scheduler| {
        let file = scheduler.folder.path().join("scheduler.toml");
        let settings = etcd.settings().unwrap().replace("lease_seconds = 4", "lease_seconds = 3600");
        assert!(settings.contains("3600"));
        fs::write(&file, fs::read_to_string(&file).unwrap() + &settings).unwrap();
        scheduler.start();
        scheduler
    });
    let terminal = all[1].terminal();
    [NETWORK, &vm("kept"), &vm("gone")].iter().for_each(|request| drop(terminal.apply(request, &[]).ok()));
    terminal.line("delete vm gone --yes").ok();
    let before = terminal.list("nics");
    let mut first = all[0].process.take().unwrap();
    signal(&first, "-TERM");
    assert!(first.wait().unwrap().success());
    assert_eq!((terminal.list("nics"), all[1].leads()), (before, true));
    assert_eq!(
        fs::read_to_string(all[1].folder.path().join("log")).unwrap().matches("loaded the store").count(),
        1
    );
}

#[test]
fn a_client_that_knows_only_a_standby_finds_the_leader_and_without_etcd_changes_are_refused() {
    let etcd = Etcd::start(&[]).unwrap();
    let all = cluster::<2>(&etcd);
    let standby = until_some("one stands by", || all.iter().find(|one| !one.leads()));
    let terminal = Terminal { binary: BINARY.into(), config: standby.folder.path().join("one.toml") };
    let admin = ClientConfig::load(&standby.terminal().config).unwrap().unwrap();
    ClientConfig { servers: vec![standby.address.parse::<Address>().unwrap()], ..admin }
        .save(&terminal.config)
        .unwrap();
    terminal.apply(NETWORK, &[]).ok();
    assert!(terminal.run(&["metrics"]).ok().contains("hostler_leader 1"));

    freeze(&etcd.process);
    until("none leads", || !all.iter().any(Scheduler::leads));
    terminal.apply(&vm("late"), &[]).fails(1, "no change can be made while etcd has no quorum");
    signal(&etcd.process, "-CONT");
    until("one leads", || all.iter().any(Scheduler::leads));
    assert_eq!((names(&terminal, "networks").len(), names(&terminal, "vms").len()), (1, 0));
}

#[test]
fn the_largest_request_is_committed_under_etcds_default_limits() {
    let etcd = Etcd::start(&[]).unwrap();
    let [mut scheduler] = cluster(&etcd);
    let request = |length| {
        let cloud_init = format!("{{user_data: '#!/bin/sh {}'}}", "x".repeat(length));
        format!("spec: [{{type: vm, name: v, count: 5000, vcpus: 1, memory: 1g, cloud_init: {cloud_init}}}]")
    };
    // It is at the limit on resources, and within 10 bytes each of that on size.
    let is_allowed = |request: &String| RequestFile::parse(request.as_bytes()).is_ok();
    let request = (50..85).rev().map(|tens| request(tens * 10)).find(is_allowed).unwrap();
    scheduler.terminal().apply(&request, &[]).ok();
    scheduler.kill();
    scheduler.start();
    until("it leads", || scheduler.leads());
    assert_eq!(names(&scheduler.terminal(), "vms").len(), 5000);
}

#[test]
fn a_backup_takes_a_cluster_from_sqlite_to_etcd_and_back_with_its_credentials() {
    let etcd = Etcd::start(&[]).unwrap();
    let [mut first, mut second, mut third] = Scheduler::several();
    first.start();
    let (terminal, file) = (first.terminal(), first.folder.path().join("backup"));
    let file = file.to_str().unwrap();
    let user = Terminal { binary: BINARY.into(), config: first.folder.path().join("ann.toml") };
    terminal.run(&["user", "create", "ann", "--role", "admin", "--file", user.config.to_str().unwrap()]).ok();
    [NETWORK, &vm("web")].iter().for_each(|request| drop(terminal.apply(request, &[]).ok()));
    let mut nics = terminal.list("nics");
    terminal.run(&["backup", file]).ok();
    first.kill();

    [&first, &second].iter().for_each(|one| one.use_etcd(&etcd));
    first.run(&["scheduler"]).fails(1, "etcd holds no cluster");
    assert!(first.run(&["restore", file]).stderr.contains("replaced-1"));
    second.start();
    second.terminal().run(&["user", "confirm", "ann"]).ok();
    user.run(&["restore", "--proceed"]).ok();
    // With no node, its request was waiting, and so is held back.
    nics[0]["message"] =
        "it was waiting in the backup; once every node has been heard, apply it again or delete it".into();
    assert_eq!(user.list("nics"), nics);
    user.apply(&vm("db"), &[]).ok();
    first.run(&["restore", file]).fails(1, "a scheduler is running");
    second.kill();

    // Over a store that holds more, which is kept as a backup.
    first.run(&["restore", file]).ok();
    first.start();
    first.terminal().run(&["user", "confirm", "ann"]).ok();
    assert_eq!(names(&user, "vms"), ["web".to_owned()].into());
    first.kill();
    third
        .run(&["restore", first.folder.path().join("scheduler/replaced-2/etcd.backup").to_str().unwrap()])
        .ok();
    third.start();
    third.terminal().run(&["user", "confirm", "ann"]).ok();
    assert_eq!(names(&user, "vms").len(), 2);
}
