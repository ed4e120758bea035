//! One user with several clusters.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::scheduler::Scheduler;
use crate::support::{BINARY, run};

#[test]
fn a_context_chooses_the_cluster_and_the_project() {
    let (home, prod, test) = (tempfile::tempdir().unwrap(), Scheduler::start(), Scheduler::start());
    let vm = |name: &str| format!("spec: [{{type: vm, name: {name}, vcpus: 1, memory: 1g}}]");
    prod.terminal.apply(&vm("in-prod"), &[]).ok();
    test.terminal.apply("spec: [{type: project, name: dev}]", &[]).ok();
    test.terminal.apply(&vm("in-dev"), &["--project", "dev"]).ok();
    let with = |variables: &[(&str, &str)], words: &str| {
        let mut command = Command::new(BINARY);
        command
            .env_clear()
            .env("HOME", home.path())
            .env("HOSTLER_STATE_DIR", home.path())
            .envs(variables.iter().copied());
        run(command.args(words.split(' ')), b"")
    };
    let hostler = |words: &str| with(&[], words);
    let [prod_file, test_file] = [&prod, &test].map(|own| own.terminal.config.to_str().unwrap());

    hostler(&format!("context add prod {prod_file}")).ok();
    hostler(&format!("context add test {test_file} --project dev")).ok();
    hostler(&format!("context add prod {test_file}")).fails(2, "--force");
    hostler(&format!("context add ../out {test_file}")).fails(2, "cannot name a context");
    let copy = home.path().join(".config/hostler/contexts/prod.toml");
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    hostler("get vms").fails(2, "no cluster is configured");
    hostler("context use prod").ok();
    let names = "get vms -o name";
    assert_eq!(hostler(names).ok(), "vm/in-prod\n");
    assert_eq!(with(&[("HOSTLER_CONTEXT", "test")], names).ok(), "vm/in-dev\n");
    assert_eq!(
        with(&[("HOSTLER_CONFIG", prod_file)], &format!("{names} --context test")).ok(),
        "vm/in-dev\n"
    );
    assert_eq!(hostler("context list -o jsonpath={[?(@.current==true)].name}").ok(), "prod\n");
    hostler("get vms --context prd").fails(2, "did you mean `prod`?");

    hostler("context remove prod").ok();
    hostler("get vms").fails(2, "no cluster is configured");
}
