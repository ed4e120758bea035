//! Edits of a request that must lose nothing.

use serde_json::{Value, json};

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::Ran;

const NETWORK: &str =
    "{type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/24}]}";
const PRUNE: &[&str] = &["--prune", "--yes"];

struct Site {
    scheduler: Scheduler,
    node: ScriptedNode,
}

impl Site {
    fn with(resources: &str) -> Self {
        let scheduler = Scheduler::start();
        let node = ScriptedNode::joined(&scheduler, 1);
        let mut site = Self { scheduler, node };
        site.apply(resources, &[]).ok();
        site
    }

    fn apply(&mut self, resources: &str, flags: &[&str]) -> Ran {
        let ran =
            self.scheduler.terminal.apply(&format!("{{id: wiki, spec: [{NETWORK}, {resources}]}}"), flags);
        self.node.obey();
        ran
    }

    fn run(&mut self, words: &[&str]) -> Ran {
        let ran = self.scheduler.terminal.run(words);
        self.node.obey();
        ran
    }

    fn get(&self, kind: &str, name: &str) -> Value {
        self.scheduler.terminal.get(kind, name)
    }

    /// The id of everything, with each NIC's MAC and addresses.
    fn identities(&self) -> Vec<String> {
        let all = ["vms", "volumes", "nics", "networks"]
            .into_iter()
            .flat_map(|kind| self.scheduler.terminal.list(kind));
        let mut all: Vec<_> =
            all.map(|one| json!([one["id"], one["hw_addr"], one["addresses"]]).to_string()).collect();
        all.sort();
        all
    }
}

fn vm(name: &str, extra: &str) -> String {
    let parts = "volumes: [{size: 1g}, {name: data, size: 2g}], nics: [{network: net}]";
    format!("{{type: vm, name: {name}, status: poweroff, vcpus: 1, memory: 1g, {parts}, {extra}}}")
}

#[test]
fn a_prune_that_would_erase_disks_and_make_their_look_alikes_is_refused() {
    let volume = |name| format!("{{type: volume, name: {name}, size: 1g}}");
    for (before, after, remedy) in [
        (vm("wiki", ""), vm("docs", ""), "renamed_from: wiki"),
        (
            vm("wiki", ""),
            vm("docs", "").replace("size: 1g", "size: 5g").replace("2g", "9g"),
            "renamed_from: wiki",
        ),
        (vm("wiki", ""), vm("wiki", "count: 2"), "renamed_from: wiki"),
        (vm("wiki", "count: 1"), vm("wiki", ""), "renamed_from: wiki-1"),
        (vm("wiki", ""), vm("wiki", "").replace("data", "pages"), "renamed_from: data"),
        (volume("old"), volume("new"), "renamed_from: old"),
    ] {
        let mut site = Site::with(&before);
        let identities = site.identities();
        site.apply(&after, PRUNE).fails(2, remedy);
        assert_eq!(site.identities(), identities);
    }
}

#[test]
fn a_prune_that_lowers_one_count_and_raises_another_is_no_rename() {
    let both = |a, b| format!("{}, {}", vm("a", &format!("count: {a}")), vm("b", &format!("count: {b}")));
    let mut site = Site::with(&both(2, 1));
    site.apply(&both(1, 2), PRUNE).ok();
    assert_eq!(site.get("vm", "b-2")["node"], "hv1");
}

#[test]
fn renamed_from_keeps_every_identity_and_may_stay_in_the_file() {
    for (before, after, name) in [
        (vm("wiki", ""), vm("docs", "renamed_from: wiki"), ["vm", "docs"]),
        (vm("wiki", ""), vm("wiki", "count: 1, renamed_from: wiki"), ["nic", "wiki-1-nic0"]),
        (vm("wiki", "count: 3"), vm("docs", "count: 3, renamed_from: wiki"), ["volume", "docs-3-data"]),
        (vm("wiki", "count: 2"), vm("docs", "count: 2, renamed_from: wiki-1"), ["vm", "docs-2"]),
        (
            vm("wiki", ""),
            vm("docs", "renamed_from: wiki").replace("data", "pages, renamed_from: data"),
            ["volume", "docs-pages"],
        ),
        (
            "{type: network/nat, name: a, subnets: [{cidr: 10.1.0.0/24}]}".to_owned(),
            "{type: network/nat, name: b, renamed_from: a, subnets: [{cidr: 10.1.0.0/24}]}".to_owned(),
            ["network", "b"],
        ),
    ] {
        let mut site = Site::with(&before);
        let identities = site.identities();
        site.apply(&after, &["--prune"]).ok();
        assert!(!site.apply(&after, &["--prune"]).ok().contains("updated"));
        assert_eq!(site.get(name[0], name[1])["request"], "wiki");
        assert_eq!(site.identities(), identities, "{after}");
    }
}

#[test]
fn renamed_from_is_refused_while_both_names_exist() {
    let mut site = Site::with(&vm("wiki", ""));
    site.apply(&vm("docs", ""), &[]).ok();
    site.apply(&vm("docs", "renamed_from: wiki"), PRUNE).fails(2, "delete one of them");
}

#[test]
fn a_file_without_an_id_follows_the_rename_of_its_first_vm() {
    let site = Site::with(&vm("wiki", ""));
    let identities = site.identities();
    site.scheduler
        .terminal
        .apply(&format!("spec: [{NETWORK}, {}]", vm("docs", "renamed_from: wiki")), &[])
        .ok();
    assert_eq!(site.identities(), identities);
    assert_eq!(site.get("network", "net")["request"], "docs");
}

#[test]
fn a_rename_by_id_does_not_replace_the_nic_in_silence() {
    let named = |name, extra| {
        format!(
            "{{type: vm, id: 5d1e0000-0000-4000-8000-000000000001, name: {name}, vcpus: 1, memory: 1g, nics: [{{network: net}}], {extra}}}"
        )
    };
    let mut site = Site::with(&named("wiki", ""));
    let identities = site.identities();
    site.apply(&named("docs", ""), PRUNE).fails(2, "renamed_from: wiki");
    site.apply(&named("docs", "renamed_from: wiki"), PRUNE).ok();
    assert_eq!(site.identities(), identities);
}

#[test]
fn a_file_without_an_id_takes_over_no_request_that_holds_other_vms() {
    let site = Site::with(&vm("other", ""));
    let identities = site.identities();
    for flags in [&[][..], PRUNE] {
        for shared in ["", NETWORK] {
            let file = format!("spec: [{{type: vm, name: wiki, vcpus: 1, memory: 1g}}, {shared}]");
            site.scheduler.terminal.apply(&file, flags).fails(2, "give the file an `id`");
        }
    }
    assert_eq!(site.identities(), identities);
}

#[test]
fn a_file_without_status_has_no_say_in_the_power_of_a_vm_that_exists() {
    let web = |status| format!("{{type: vm, name: web, vcpus: 1, memory: 1g, {status}}}");
    let mut site = Site::with(&web(""));
    assert_eq!(site.get("vm", "web")["phase"], "Running");
    site.run(&["stop", "web"]).ok();
    assert!(site.apply(&web(""), &[]).ok().contains("vm/web unchanged"));
    assert_eq!(site.get("vm", "web")["phase"], "Stopped");
    site.apply(&web("status: running"), &[]).ok();
    assert_eq!(site.get("vm", "web")["phase"], "Running");
}

#[test]
fn another_image_leaves_the_disks_that_exist_and_makes_the_new_ones() {
    let group = |count, digit: &str| {
        let image = format!("{{url: 'http://images.test/latest', sha256: '{}'}}", digit.repeat(64));
        format!(
            "{{type: vm, name: web, count: {count}, vcpus: 1, memory: 1g, volumes: [{{size: 1g, image: {image}}}]}}"
        )
    };
    let mut site = Site::with(&group(1, "a"));
    let (file, mut plan) = (
        format!("{{id: wiki, spec: [{}]}}", group(2, "b")),
        site.scheduler.terminal.command(&["plan", "-f", "-"]),
    );
    crate::support::run(&mut plan, file.as_bytes()).fails(0, "volume \"web-1-disk0\" keeps its disk");
    site.apply(&group(2, "b"), &[]).ok();
    let sum = |volume| site.get("volume", volume)["spec"]["image"]["sha256"].clone();
    assert_eq!([sum("web-1-disk0"), sum("web-2-disk0")], ["a".repeat(64), "b".repeat(64)]);
}

#[test]
fn an_imported_volume_grows_without_its_image_being_restated() {
    let mut site = Site::with(&format!(
        "{{type: volume, name: old, size: 1g, image: {{sha256: '{}'}}}}",
        "a".repeat(64)
    ));
    site.apply("{type: volume, name: old, size: 2g}", &[]).ok();
    assert_eq!(site.node.assignment().volumes[0].size.0, 2 << 30);
}

#[test]
fn a_protected_volume_is_not_reverted() {
    let mut site = Site::with(&vm("wiki", "").replace("size: 2g", "size: 2g, protect: true"));
    site.run(&["snapshot", "create", "wiki", "before", "--no-wait"]).ok();
    site.run(&["snapshot", "revert", "wiki", "before", "--yes", "--no-wait"]).fails(1, "is protected");
}

#[test]
fn a_node_hears_of_an_edit_of_labels_alone() {
    let mut site = Site::with(&vm("wiki", ""));
    let revision = site.node.assignment().revision;
    site.apply(&vm("wiki", "labels: {tier: db}"), &[]).ok();
    let assignment = site.node.assignment_after(revision).expect("the node was not woken");
    assert!(assignment.records[&assignment.vms[0].id].0.get().contains(r#""labels":{"tier":"db"}"#));
}
