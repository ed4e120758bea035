//! The commands that people type by habit.

use std::fs;
use std::process::Stdio;

use hostler_api::wire::{State, Status};
use hostler_model::assigned::Assignment;
use serde_json::{Value, json};

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::{run, until};

const SHOP: &str = "{id: shop, spec: [{type: network/vxlan, name: lan, parameters: {vni: 5}, subnets: [{cidr: 10.0.0.0/24}]},
    {type: vm, name: web, count: 2, vcpus: 1, memory: 1g, labels: {tier: web}, vnc_password: hunter2, volumes: [{size: 1g}], nics: [{network: lan}]}]}";

fn shop() -> (Scheduler, ScriptedNode) {
    let scheduler = Scheduler::with_settings("unreachable_after_seconds = 3600");
    let mut node = ScriptedNode::joined(&scheduler, 1);
    scheduler.terminal.apply(SHOP, &[]).ok();
    (0..2).for_each(|_| node.obey());
    (scheduler, node)
}

#[test]
fn get_takes_several_kinds_and_names_and_prints_for_scripts() {
    let (scheduler, mut node) = shop();
    node.facts.images = ["debian.qcow2".to_owned()].into();
    scheduler.user("viewer");
    scheduler.terminal.line("snapshot create vm/web-1 before --no-wait").ok();
    node.obey();
    for (words, printed) in [
        ("get vm/web-1 volume/web-2-disk0 -o name", "vm/web-1 volume/web-2-disk0"),
        ("get vms web-2 vm/web-1 -o name", "vm/web-2 vm/web-1"),
        ("get vm,networks -o name", "vm/web-1 vm/web-2 network/lan"),
        ("get all -o jsonpath={.items[*].kind}", "vm vm volume volume nic nic network request"),
        ("get vm web-1 -o jsonpath={.addresses[0]}", "10.0.0.1"),
        ("get images --no-headers", "debian.qcow2 hv1"),
        ("get snapshots -o jsonpath={[*].vm}/{[*].name}", "web-1/before"),
        ("get users -o name", "user/a-viewer"),
        ("get events -o jsonpath={[?(@.object=='vm/web-2')].action}", "created running"),
        ("get vms -l tier=db -o json", "[]"),
        ("user list --no-headers -o jsonpath={[0].role}", "viewer"),
    ] {
        assert_eq!(
            Vec::from_iter(scheduler.terminal.line(words).ok().split_whitespace()).join(" "),
            printed,
            "{words}"
        );
    }
    let all = scheduler.terminal.line("get all").ok();
    assert!(
        all.contains("\nvm/web-1 ") && all.contains("\n\nNAME") && all.contains("\nnetwork/lan "),
        "{all}"
    );
    assert_eq!(scheduler.terminal.line("describe vm/web-1 node/hv1").ok().matches("Name: ").count(), 2);
    for (words, code, cause) in [
        ("get vms web-1 web-3", 1, "there is no vm \"web-3\""),
        ("get vm/web-1 web-2", 2, "write each as KIND/NAME"),
        ("get snapshot none", 1, "there is no snapshot"),
        ("get imags", 2, "did you mean `images`?"),
        ("get vms -o jsonpath={.name", 2, "without its `}`"),
        ("get vms -o jsno", 2, "did you mean `json`?"),
        ("delete all", 2, "no vm is chosen"),
        ("get vms -n dev", 2, "choose a project with --project"),
        ("get vms -o jsonpath={.items[*].metadata.name}", 2, "is a path of Kubernetes"),
        ("wait vms --all --for condition=Ready", 2, "no vm is ever Ready; did you mean `phase=Running`?"),
        ("export vm/web-1", 1, "`hostler export shop` prints its request"),
        ("label vm/web-1", 2, "no label is given"),
        ("reboot web-1", 2, "did you mean `hostler restart VM`?"),
        ("list", 2, "did you mean `hostler get vms`?"),
        ("node list", 2, "did you mean `hostler get nodes`?"),
    ] {
        scheduler.terminal.line(words).fails(code, cause);
    }
}

#[test]
fn what_hostler_prints_as_kind_and_name_can_be_typed_back() {
    let (scheduler, _node) = shop();
    scheduler.terminal.apply("{id: odd, spec: [{type: project, name: empty},{type: vm, name: a/b, vcpus: 1, memory: 1g}, {type: vm, name: vm/c, vcpus: 1, memory: 1g}]}", &[]).ok();
    for path in scheduler.terminal.line("get vms -o name").ok().lines() {
        assert_eq!(scheduler.terminal.run(&["stop", path]).ok(), format!("{path} stopping\n"));
    }
    for (words, printed) in [
        ("start a/b", "vm/a/b starting"),
        ("cordon node/hv1", "node/hv1 cordoned"),
        ("uncordon hv1", "node/hv1 uncordoned"),
        ("taint nodes hv1 a=b:PreferNoSchedule", "node/hv1 tainted"),
        ("label node/hv1 disk=ssd", "node/hv1 labeled"),
        ("delete vm/a/b vm/vm/c", "vm/a/b deleted\nvm/vm/c deleted"),
        ("delete volumes --all --project empty", ""),
    ] {
        assert_eq!(scheduler.terminal.line(words).ok().trim_end(), printed);
    }
    scheduler.terminal.line("drain node/hv1 --dry-run").fails(1, "cannot move");
    scheduler.terminal.line("migrate volume/web-1-disk0").fails(1, "goes where vm \"web-1\" goes");
}

#[test]
fn a_folder_is_applied_as_one_change_in_the_order_of_use() {
    let (scheduler, folder) = (Scheduler::start(), tempfile::tempdir().unwrap());
    let _node = ScriptedNode::joined(&scheduler, 1);
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let with = |words: &str| scheduler.terminal.line(&words.replace("DIR", folder.path().to_str().unwrap()));
    write(
        "app.yaml",
        "id: app\nparams: {size: 1g}\nspec:\n- {type: vm, name: web, vcpus: 1, memory: '${{ params.size }}', nics: [{network: lan}]}",
    );
    write("net.YML", "id: net\nspec:\n- {type: network/vxlan, name: lan, parameters: {vni: 5}}");
    write("README.md", "Not a request.");
    write(".app.yaml", "Nor is what an editor leaves.");

    assert!(with("apply -f DIR --dry-run").ok().contains("create   vm/web"));
    let diff = with("diff -f DIR");
    assert_eq!((diff.code, diff.stdout.as_str()), (Some(1), "+ network/lan\n+ nic/web-nic0\n+ vm/web\n"));
    assert_eq!(with("validate -f DIR --self-contained").ok().lines().count(), 2);
    assert_eq!(
        with("apply -f DIR -f DIR/app.yaml").ok(),
        "network/lan created\nnic/web-nic0 created\nvm/web created\n"
    );
    assert_eq!(with("diff -f DIR").ok(), "");
    let diff = with("diff -f DIR --set size=2g");
    assert!(diff.code == Some(1) && diff.stdout.contains("memory: 1GiB -> 2GiB"), "{diff:?}");
    with("apply -f DIR --set sise=2g").fails(2, "none of the files has a parameter `sise`");
    write(
        "net.YML",
        "id: net\nannotations: {nodeName: hv1}\nspec:\n- {type: network/vxlan, name: lan, parameters: {vni: 5}}",
    );
    assert_eq!(with("diff -f DIR").stdout, "~ request/net (its annotations)\n");

    write(
        "zz.json",
        "{\"id\": \"zz\", \"spec\": [\n{\"type\": \"nic\", \"name\": \"n\", \"network\": \"wan\"}]}",
    );
    with("apply -f DIR --set size=2g").fails(2, "zz.json:2:");
    assert_eq!(scheduler.terminal.get("vm", "web")["memory"], "1GiB");
    write("zz.json", r#"{"id": "app", "spec": []}"#);
    with("apply -f DIR").fails(2, "both hold a request with the id \"app\"");
    write("zz.json", r#"{"spek": []}"#);
    write(
        "net.YML",
        "spec:\n- {type: network/vlan, name: lan, vlan_id: 5}\n- {type: vm, name: a, vcpus: 0, memory: 1g, nodeName: hv1}",
    );
    let said = with("diff -f DIR").fails(2, "zz.json:1:");
    for fault in ["it belongs under `parameters`", "it belongs under `annotations`", "vcpus"] {
        assert!(said.contains(fault), "{said}");
    }
}

#[test]
fn wait_returns_once_its_condition_holds_and_says_what_it_saw_if_it_does_not() {
    let (scheduler, mut node) = shop();
    let wait = |words: &str| scheduler.terminal.line(&format!("wait {words}"));
    assert_eq!(
        wait("vms -l tier=web --for phase=running").ok(),
        "vm/web-1 condition met\nvm/web-2 condition met\n"
    );
    wait("vm/web-1 --for jsonpath={.node}=hv1 --timeout 0s").ok();
    wait("vm/none --for delete").ok();
    wait("vm/none").fails(1, "there is no vm \"none\"");
    wait("vms -l tier=db").fails(1, "there are no vms with tier=db");
    wait("vm/web-1 --for phase=Runing").fails(2, "did you mean `Running`?");
    wait("vm/web-1 --for phase=Stopped --timeout 0s").fails(1, "vm/web-1: Running");
    scheduler.terminal.line("restart web-1").ok();
    wait("vm/web-1 --for phase=Running --timeout 0s").fails(1, "timed out");

    for (condition, change) in [("phase=Stopped", "stop web-1"), ("delete", "delete vm/web-1")] {
        let mut waiting = scheduler
            .terminal
            .command(&["wait", "vm/web-1", "--for", condition])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        scheduler.terminal.line(change).ok();
        node.obey();
        assert!(waiting.wait().unwrap().success(), "{condition}");
    }
}

#[test]
fn edit_and_label_change_only_what_they_name_and_keep_the_secrets() {
    let (scheduler, node) = shop();
    let folder = tempfile::tempdir().unwrap();
    let edit = |script: &str| {
        let mut command = scheduler.terminal.command(&["edit", "vm/web-1"]);
        run(command.env("HOSTLER_EDITOR", format!("sed -i '{script}'")).env("TMPDIR", folder.path()), b"")
    };
    assert_eq!(edit("").ok(), "vm/web-1 unchanged\n");
    assert_eq!(edit("d").ok(), "vm/web-1 unchanged\n");
    assert_eq!(edit("s/^memory.*/memory: 2g/; s/tier: web/version: 1.10/").ok(), "vm/web-1 updated\n");
    let vm = scheduler.terminal.get("vm", "web-1");
    assert_eq!(
        (&vm["memory"], &vm["labels"], &vm["request"]),
        (&json!("2GiB"), &json!({"version": "1.10"}), &json!("shop"))
    );
    assert!(node.assignment().vms.iter().all(|vm| serde_json::to_string(vm).unwrap().contains("hunter2")));

    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    let said = edit("s/^vcpus/vcpsu/").fails(2, "did you mean `vcpus`?");
    let kept = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    assert!(said.contains(kept.to_str().unwrap()) && fs::read_to_string(kept).unwrap().contains("vcpsu"));

    assert_eq!(
        scheduler.terminal.run(&["edit", "vm/web-1", "--patch", r#"{"vcpus": 2}"#]).ok(),
        "vm/web-1 updated\n"
    );
    let plan_of = |patch: &str| {
        let body = format!(r#"{{"kind": "vm", "name": "web-1", "patch": {patch}}}"#);
        crate::api::call(&scheduler, Some(&scheduler.admin()), "POST /v1/edit-plans", &body).unwrap().1
    };
    let plan = plan_of(r#"{"vcpus": 3}"#);
    assert_eq!((&plan["diff"][0]["to"], &plan["notes"]), (&json!(3), &json!([])));
    assert_eq!(plan_of(r#"{"memory": "3"}"#)["problems"][0]["place"]["field"], "memory");
    assert_eq!(scheduler.terminal.get("vm", "web-1")["vcpus"], 2);

    let label = |words: &str| scheduler.terminal.line(&format!("label {words}"));
    label("vms --all tier=db").fails(1, "vm/web-2 has the label tier=web, so nothing was changed");
    assert_eq!(label("vms --all tier=db version- --overwrite").ok(), "vm/web-1 labeled\nvm/web-2 labeled\n");
    assert_eq!(label("vm web-1 tier=db").ok(), "vm/web-1 unchanged\n");
    assert!(scheduler.terminal.list("vms").iter().all(|vm| vm["labels"] == json!({"tier": "db"})));
    label("vms tier=db").fails(2, "nothing is chosen");
}

#[test]
fn off_a_terminal_apply_prints_its_changes_and_one_summary() {
    let (scheduler, mut node) = shop();
    let ran = std::thread::scope(|scope| {
        let applying =
            scope.spawn(|| scheduler.terminal.apply(&SHOP.replace("count: 2", "count: 4"), &["--wait"]));
        until("it has ended", || {
            let Assignment { vms, networks, .. } = node.assignment();
            let wires =
                vms.iter().flat_map(|vm| &vm.nics).map(|nic| nic.id).chain(networks.iter().map(|own| own.id));
            node.report(|report| {
                report.statuses.extend(wires.map(|id| (id, Status::new(State::Ready, String::new(), None))))
            });
            applying.is_finished()
        });
        applying.join().unwrap()
    });
    assert_eq!(ran.stdout.lines().count(), 13);
    let summary = regex::Regex::new(r"^12 of 12 done after \d+s: 4 Attached, 4 Ready, 4 Running\n$").unwrap();
    assert!(summary.is_match(&ran.stderr), "{ran:?}");
    let big = scheduler.terminal.apply("spec: [{type: vm, name: big, count: 2, vcpus: 40, memory: 1g}]", &[]);
    assert!(big.stderr.contains("overcommit"), "{big:?}");
}

#[test]
fn a_shell_completes_names_from_the_cluster() {
    let (scheduler, _node) = shop();
    scheduler.terminal.apply("spec: [{type: vm, name: 'web; reboot', vcpus: 1, memory: 1g}]", &[]).ok();
    let script = scheduler.terminal.line("completion bash").ok();
    let complete = |line: &str| {
        let mut bash = std::process::Command::new("bash");
        let ask = r#"eval "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _clap_complete_hostler hostler "${!#}"; echo "${COMPREPLY[@]}""#;
        bash.args(["-c", ask, &script, "hostler"])
            .args(line.split(' '))
            .env("HOSTLER_CONFIG", &scheduler.terminal.config);
        let path = format!("{}:/usr/bin:/bin", scheduler.terminal.binary.parent().unwrap().display());
        run(bash.env("PATH", path), b"").ok().trim().to_owned()
    };
    for (line, offered) in [
        ("rest", "restart restore"),
        ("start w", "web-1 web-2"),
        ("console vm/", "vm/web-1 vm/web-2"),
        ("get vol", "volumes"),
        ("describe volume web-1", "web-1-disk0"),
        ("delete network/l", "network/lan"),
        ("migrate web-1 --to h", "hv1"),
        ("start --project none w", ""),
    ] {
        assert_eq!(complete(line), offered, "{line}");
    }
}

#[test]
fn version_names_both_releases_and_still_the_client_s_without_a_scheduler() {
    let mut scheduler = Scheduler::start();
    let versions: Value = serde_json::from_str(&scheduler.terminal.line("version -o json").ok()).unwrap();
    assert_eq!([&versions["client"], &versions["scheduler"]], [env!("CARGO_PKG_VERSION"); 2]);
    scheduler.kill();
    let ran = scheduler.terminal.line("version");
    assert!(ran.code == Some(1) && ran.stdout.contains(env!("CARGO_PKG_VERSION")), "{ran:?}");
}
