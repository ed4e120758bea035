//! Firewalls, as far as no node is needed: their files, `plan`, and `firewall check`.

use crate::scheduler::Scheduler;
use crate::support::{Terminal, run};

const SITE: &str = "
id: site
spec:
  - {type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/24}, {cidr: 'fd00::/64'}]}
  - {type: network/vxlan, name: twin, parameters: {vni: 2}, subnets: [{cidr: 10.0.0.0/24}]}
  - {type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}
  - {type: vm, name: db, vcpus: 1, memory: 1g, labels: {tier: db}, nics: [{network: net}]}
  - {type: vm, name: web, vcpus: 1, memory: 1g, labels: {tier: web}, nics: [{network: net}]}
  - {type: vm, name: forger, vcpus: 1, memory: 1g, labels: {tier: web}, nics: [{network: net, anti_spoofing: false}]}
  - {type: vm, name: apart, vcpus: 1, memory: 1g, labels: {tier: web}, nics: [{network: twin, ip_addresses: [10.0.0.50]}]}
  - {type: vm, name: hidden, vcpus: 1, memory: 1g, labels: {tier: web}, nics: [{network: nat}]}
";

const RULES: &str = r#"
id: rules
spec:
  - type: firewall
    name: db
    selector: {tier: db}
    ingress:
      - {from: [{selector: {tier: web}}], ports: [5432]}
      - {from: [{cidr: 10.0.9.0/24, except: [10.0.9.128/25]}], ports: [22, "60000-61000/udp"], icmp: true}
    egress: [{to: [{cidr: 10.0.0.53/32}], ports: [53/udp]}]
"#;

fn with_file(terminal: &Terminal, command: &str, file: &str) -> crate::support::Ran {
    run(&mut terminal.command(&[command, "-f", "-"]), file.as_bytes())
}

#[test]
fn check_says_which_rule_lets_a_connection_pass_and_exits_with_1_if_none_does() {
    let scheduler = Scheduler::start();
    let admin = &scheduler.terminal;
    admin.apply(SITE, &[]).ok();
    admin.apply(RULES, &[]).ok();
    for (question, code, said) in [
        ("web db 5432", 0, "rule 1 of `ingress` in firewall \"db\" allows it"),
        ("fd00::3 fd00::1 5432/tcp", 0, "rule 1 of"),
        ("web db 5432/udp", 1, "no rule of `ingress` in firewall \"db\" allows it"),
        ("web db icmp", 1, "denied"),
        ("10.0.9.7 db 60500/udp", 0, "rule 2 of"),
        ("10.0.9.7 db icmp", 0, "rule 2 of"),
        ("10.0.9.200 db 22", 1, "denied"),
        ("db 10.0.0.53 53/udp", 0, "rule 1 of `egress`"),
        ("db web 80", 1, "no rule of `egress`"),
        ("forger web 80", 0, "no firewall with `ingress` guards vm \"web\""),
        ("forger db 5432", 1, "denied"),
        ("apart db 5432", 1, "have the same subnet"),
        ("hidden db 5432", 1, "with an address of its node"),
        ("web hidden 80", 1, "none of its `ports` leads to 80/tcp"),
        ("wbe db 5432", 2, "there is no vm \"wbe\""),
        ("web db 1-9", 2, "is not one port"),
    ] {
        let ran = admin.line(&format!("firewall check {question}"));
        assert_eq!(ran.code, Some(code), "{question}: {ran:?}");
        assert!(ran.stdout.contains(said) || ran.stderr.contains(said), "{question}: {ran:?}");
    }
}

#[test]
fn a_plan_names_the_vms_whose_rules_would_change_and_an_export_applies_unchanged() {
    let scheduler = Scheduler::start();
    let admin = &scheduler.terminal;
    admin.apply(SITE, &[]).ok();
    let affected = "This would change the firewall rules of:\n  vm/db\n";
    assert!(with_file(admin, "plan", RULES).ok().ends_with(affected));
    admin.apply(RULES, &[]).ok();
    assert!(!with_file(admin, "plan", RULES).ok().contains("firewall rules"));
    assert!(
        with_file(
            admin,
            "plan",
            &SITE.replace("labels: {tier: web}, nics: [{network: net}]", "nics: [{network: net}]")
        )
        .stdout
        .ends_with(affected)
    );

    assert_eq!(admin.get("vm", "db")["firewalls"][0], "db");
    assert!(admin.line("describe firewall db").ok().contains("Guards:         db\n"));
    with_file(admin, "diff", &admin.line("export rules").ok()).ok();
}

#[test]
fn a_selector_matches_only_its_own_project_and_warns_if_that_is_nothing() {
    let scheduler = Scheduler::start();
    let admin = &scheduler.terminal;
    admin.apply("spec: [{type: project, name: dev, networks: [net]}]", &[]).ok();
    admin.apply(SITE, &[]).ok();
    let dev = scheduler.user_of("dev", "operator");
    let said =
        dev.apply(RULES, &[]).fails(0, "firewall \"db\" guards nothing yet, since no VM matches `{tier=db}`");
    assert!(said.contains("the selector `{tier=web}` in firewall \"db\" matches no VM yet"), "{said}");
    admin.line("firewall check web db 80").ok();

    dev.apply(
        "spec: [{type: vm, name: own, vcpus: 1, memory: 1g, labels: {tier: db}, nics: [{network: net}]}]",
        &[],
    )
    .ok();
    let web = admin.get("vm", "web");
    let ran = dev.line(&format!("firewall check {} own 5432", web["addresses"][0].as_str().unwrap()));
    assert_eq!(ran.code, Some(1), "{ran:?}");
    assert!(!ran.stdout.contains("web"), "{ran:?}");
    dev.line(&format!("firewall check {} own 5432", web["id"].as_str().unwrap())).fails(2, "there is no vm");
}

#[test]
fn a_malformed_rule_is_refused_with_its_line_and_so_is_one_that_would_open_by_accident() {
    let terminal = Terminal { binary: crate::support::BINARY.into(), config: "/nonexistent".into() };
    for (line, cause) in [
        ("ingress: [{ports: [0]}]", "is not a port from 1 to 65535"),
        ("ingress: [{ports: [90-80]}]", "is not a port from 1 to 65535"),
        ("ingress: [{ports: [22/sctp]}]", "unknown protocol"),
        ("ingress: [{ports: [icmp]}]", "write `icmp: true`"),
        ("ingress: [{to: [{cidr: 10.0.0.0/8}]}]", "unknown field"),
        ("ingress: [{from: [10.0.0.0/8]}]", "a peer is a map"),
        ("ingress: [{from: [{}]}]", "names nobody"),
        ("ingress: [{from: [{cidr: 10.0.0.1/8}]}]", "did you mean `10.0.0.0/8`"),
        ("ingress: [{from: [{cidr: 10.0.0.0/8, except: ['fd00::/8']}]}]", "is not a part of"),
        ("ingress: [{from: [{cidr: 10.0.0.0/8, selector: {}}]}]", "give each an item of its own"),
        ("ingress: [{from: , ports: [22]}]", "`from` has no value"),
        ("ingress: [{ports: }]", "`ports` has no value"),
        ("ingress: [{icmp: false}]", "allows everything"),
        ("ingress:", "write `[]` to allow nothing"),
    ] {
        let file = format!(
            "spec:\n  - type: firewall\n    name: db\n    selector: {{}}\n    egress: []\n    {line}\n"
        );
        let said = with_file(&terminal, "validate", &file).fails(2, cause);
        assert!(said.contains(":6:"), "{said}");
    }
    with_file(&terminal, "validate", "spec: [{type: firewall, name: db, selector: {}}]")
        .fails(2, "neither `ingress` nor `egress`");
}
