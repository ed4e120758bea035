//! What a request file means, and how a bad one is refused.
#![cfg(test)]

use hostler_model::problem::Position;
use hostler_model::request::RequestFile;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LONG: &str = include_str!("../../tests/fixtures/long-form.yaml");
const PLACED: &str = include_str!("../../examples/placement.yaml");
const NODES: &str = include_str!("../../examples/nodes.yaml");
const SHORT: &str = "\
annotations:
  nodeSelector: {disk: ssd}
  tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]
  example.com/team: {name: shop}
spec:
  - type: network/vlan
    name: front
    parameters: {vlan_id: 100}
    subnets:
      - cidr: 192.168.0.0/24
        dhcp: {range: 192.168.0.10-192.168.0.99, gateway: 192.168.0.254}
  - type: vm/kvm
    name: web
    labels: {tier: web}
    arch: amd64
    vcpus: 2
    memory: 4gb
    volumes:
      - {size: 10gb, image: debian-12.qcow2}
      - {name: data, type: volume/nfs, size: 50gb}
    nics: [{network: front}]
    cloud_init:
      user: admin
      user_data: |
        #cloud-config
          indented: \"a\u{a0}b\"
";

fn meaning(bytes: impl AsRef<[u8]>) -> String {
    RequestFile::parse(bytes.as_ref()).unwrap_or_else(|problems| panic!("{problems:#?}")).to_json()
}

fn first_problem(bytes: impl AsRef<[u8]>) -> (Position, String) {
    let problem = RequestFile::parse(bytes.as_ref()).expect_err("it should be refused").remove(0);
    (problem.at.expect("every problem has a position"), problem.message)
}

#[test]
fn both_forms_expand_to_lists_of_resources() {
    let pretty = |text: &str| format!("{:#}", RequestFile::parse(text.as_bytes()).unwrap().expanded());
    insta::assert_snapshot!("short_form", pretty(SHORT));
    insta::assert_snapshot!("long_form", pretty(LONG));
}

#[test]
fn an_expansion_means_what_its_source_means() {
    let outside = "spec: [{type: vm, name: a, vcpus: 1, memory: 1g, dependencies: [{object: {id: 5d1e0000-0000-4000-8000-000000000009}}]}]";
    let others = "spec: [{type: share, name: s, url: 'nfs://h:/e/', options: 'hard, vers=4.2'}, {type: volume, name: v, status: deleted},\
                  {type: network/nat, name: n, subnets: [{cidr: 10.0.0.0/24}]}, {type: network/flat, name: f, parameters: {bridge: br0}}]";
    for source in [SHORT, LONG, outside, others, &format!("{SHORT}---\n---\n{LONG}")] {
        assert_eq!(meaning(meaning(source)), meaning(source));
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = SHORT.replace("name: web", "name: ウェブ🙂");
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for saved in [
        marked.clone().into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        wide(&marked, u16::to_le_bytes),
        wide(&marked, u16::to_be_bytes),
        format!("# comment\n---\n{text}...\n---\n# nothing\n").into_bytes(),
        meaning(&text).replace('🙂', "\\ud83d\\ude42").replace(",\"", ",\n\t\"").into_bytes(),
    ] {
        assert_eq!(meaning(saved), meaning(&text));
    }
}

#[test]
fn a_file_means_the_same_however_it_was_typed() {
    for (source, clean, typed) in [
        (SHORT, "vcpus: 2", "vcpus: \"2\""),
        (SHORT, "vcpus: 2", "VCPUs : ２"),
        (SHORT, "vcpus: 2", "vcpus:\u{a0}2.0   "),
        (SHORT, "    vcpus", "\u{a0}\u{a0}\u{a0}\u{a0}vcpus"),
        (SHORT, "memory: 4gb", "memory: ' 4096 MiB '"),
        (SHORT, "arch: amd64", "arch: X86_64"),
        (LONG, "status: running", "status: PowerOn"),
        (SHORT, "arch: amd64", "<<: {vcpus: 9, firmware: BIOS}"),
        (SHORT, "type: vm/kvm", "type: Resource/VM/KVM"),
        (SHORT, "name: web", "name: ' web '"),
        (SHORT, "nodeSelector", "node_selector"),
        (SHORT, "operator: Exists", "operator: exists"),
        (SHORT, "vlan_id: 100", "vlan-id: '0100'"),
        (SHORT, "0.10-192", "0.10 – 192"),
        (SHORT, "0.0/24", "0.0/255.255.255.0"),
        (LONG, "id: 7", "id: '7'"),
        (
            LONG,
            "5d1e0000-0000-4000-8000-000000000005\n    status",
            "5D1E0000-0000-4000-8000-000000000005\n    status",
        ),
        (LONG, "relatioins", "dependencies"),
        (LONG, "state: applied", "status: APPLIED"),
        (LONG, "n0stack/n0core/vm/boot_prority: 1", "boot_priority: '5'"),
        (LONG, "n0stack/scheduling/same_host: true", "same_host: 'Yes'"),
    ] {
        assert!(source.contains(clean), "{clean}");
        assert_eq!(meaning(source.replacen(clean, typed, 1)), meaning(source), "{typed}");
    }
}

#[test]
fn a_field_decides_what_its_text_means() {
    let json = meaning(
        "spec: [{type: vm, name: no, labels: {a: no, b: 1.10, c: 010}, vnc_password: 0123, vcpus: 1, memory: 1G}]",
    );
    for expected in [
        r#""name":"no""#,
        r#"{"a":"no","b":"1.10","c":"010"}"#,
        r#""vnc_password":"0123""#,
        r#""memory":"1GiB""#,
    ] {
        assert!(json.contains(expected), "{json}");
    }
}

#[test]
fn count_gives_each_vm_its_own_volumes_and_nics() {
    let file = RequestFile::parse(SHORT.replace("vcpus: 2", "vcpus: 2\n    count: 2").as_bytes()).unwrap();
    let names: Vec<_> =
        file.requests[0].resources.iter().map(|resource| resource.title().to_string()).collect();
    let expected = "front web-1-data web-1-disk0 web-2-data web-2-disk0 web-1-nic0 web-2-nic0 web-1 web-2";
    assert_eq!((file.requests[0].id.as_str(), names.join(" ").as_str()), ("web", expected));
}

#[test]
fn separate_networks_may_use_the_same_subnet_and_address() {
    let file = "spec:
      - {type: network/vlan, name: a, parameters: {vlan_id: 1}, subnets: &s [{cidr: 10.0.0.0/24}]}
      - {type: network/vxlan, name: b, parameters: {vni: 1}, subnets: *s}
      - {type: nic, name: a, network: a, ip_addresses: [10.0.0.1]}
      - {type: nic, name: b, network: b, ip_addresses: [10.0.0.1]}";
    assert_eq!(meaning(file).matches("10.0.0.1").count(), 2);
}

#[test]
fn what_the_file_does_not_hold_is_left_to_the_cluster() {
    let file = RequestFile::parse(SHORT.replace("network: front", "network: back").as_bytes()).unwrap();
    let [outside] = &file.outside[..] else { panic!("{:?}", file.outside) };
    assert_eq!(
        (outside.target.to_string().as_str(), outside.at),
        ("back", Position { line: 21, column: 22 })
    );
}

/// `§` marks where the problem should point.
#[test]
fn bad_input_is_refused_with_its_position_and_a_remedy() {
    let nic = "nics: [{network: front}]";
    let two_vms = "nics: [{network: front}]\n  - {type: vm, name: db, vcpus: 1, memory: 1g, volumes: [§web-data]}\n  - type: vm\n    name: x\n    vcpus: 1\n    memory: 1g";
    let network = "id: 5d1e0000-0000-4000-8000-000000000001\n        property";
    for (source, clean, bad, expected) in [
        (SHORT, "vcpus: 2", "§vcpu: 2", "unknown field `vcpu`; did you mean `vcpus`?"),
        (SHORT, "memory: 4gb", "§ram: 4gb", "did you mean `memory`?"),
        (SHORT, "vcpus: 2", "vcpus: 2\n    §vcpus: 3", "repeated"),
        (SHORT, "vcpus: 2", "vcpus: 2\n    §VCPUS: 3", "repeated"),
        (SHORT, "{tier: web}", "{tier: web, §' tier': db}", "repeated"),
        (LONG, "state: applied", "state: applied\n    §status: applied", "repeated"),
        (SHORT, "nodeSelector", "§nodeSelecter", "did you mean `nodeSelector`?"),
        (
            LONG,
            "n0stack/scheduling/same_host",
            "§n0stack/scheduling/samehots",
            "n0stack/scheduling/same_host",
        ),
        (SHORT, "type: vm/kvm", "§typo: vm/kvm", "did you mean `type`?"),
        (SHORT, "type: vm/kvm", "type: §vm/kvn", "did you mean `vm/kvm`?"),
        (SHORT, "memory: 4gb", "memory: §4096", "no unit"),
        (SHORT, "size: 10gb", "size: §0gb", "the limit is"),
        (SHORT, "vcpus: 2", "vcpus: §0", "from 1 to 255"),
        (SHORT, "vcpus: 2", "vcpus: §1.5", "whole number"),
        (SHORT, "vcpus: 2", "vcpus: §[2]", "found a list"),
        (SHORT, "arch: amd64", "status: §allocated", "`running`"),
        (SHORT, "arch: amd64", "vnc_password: §123456789", "1 to 8 bytes"),
        (SHORT, "vlan_id: 100", "vlan_id: §4095", "from 1 to 4094"),
        (SHORT, "cidr: 192.168.0.0/24", "cidr: §192.168.0.1/24", "did you mean `192.168.0.0/24`?"),
        (SHORT, "gateway: 192.168.0.254", "gateway: §192.168.0.255", "outside"),
        (SHORT, "range: 192.168.0.10-192.168.0.99", "range: §192.168.0.99-192.168.0.10", "backwards"),
        (SHORT, "image: debian-12.qcow2", "image: §/etc/shadow", "not a file name"),
        (SHORT, "image: debian-12.qcow2", "image: §../x.qcow2", "not a file name"),
        (SHORT, "name: web", "name: §\"a\\0b\"", "control character"),
        (SHORT, nic, "nics: [{network: front, ip_addresses: [§10.0.0.1]}]", "outside the subnets"),
        (SHORT, nic, "nics: [{network: front, ip_addresses: [§192.168.0.255]}]", "broadcast"),
        (
            SHORT,
            nic,
            "nics: [{network: front, ip_addresses: [192.168.0.5]}, {network: front, ip_addresses: [§192.168.0.5]}]",
            "taken by nic \"web-nic0\"",
        ),
        (SHORT, nic, two_vms, "already attached to vm \"web\""),
        (SHORT, "{name: data, type", "{name: §disk0, type", "is also on line"),
        (SHORT, "operator: Exists", "operator: Exists, value: §x", "takes no value"),
        (SHORT, "    memory: 4gb", "    memory§ 4gb\n", ""),
        (LONG, network, "id: §5d1e0000-0000-4000-8000-000000000002\n        property", "circular"),
        (LONG, network, "id: §5d1e0000-0000-4000-8000-000000000003\n        property", "name a network here"),
        (
            LONG,
            "status: allocated\n    name: archive",
            "status: deleted\n    name: archive",
            "is being deleted",
        ),
    ] {
        assert!(source.contains(clean), "{clean}");
        let marked = source.replacen(clean, bad, 1);
        let (at, message) = first_problem(marked.replace('§', ""));
        assert!(message.contains(expected), "{bad}: {message}");
        assert!(message.contains("; "), "{bad}: {message}");
        // Where the syntax is broken, the position is the parser's to choose.
        if let Some((before, _)) = marked.split_once('§').filter(|_| !expected.is_empty()) {
            let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
            assert_eq!(at, Position { line: before.matches('\n').count() + 1, column }, "{bad}: {message}");
        }
    }
}

#[test]
fn a_circle_through_several_resources_names_them() {
    let circle = LONG.replacen(
        "id: 5d1e0000-0000-4000-8000-000000000001\n        property",
        "id: 5d1e0000-0000-4000-8000-000000000006\n        property",
        1,
    );
    let (_, message) = first_problem(circle);
    assert!(message.contains("circular"), "{message}");
    assert!(message.contains("\"wiki\""), "{message}");
}

#[test]
fn what_is_no_text_or_no_request_is_refused() {
    for (bytes, expected) in [
        (&b""[..], "no request"),
        (b"# only a comment\n---\n", "no request"),
        (b"spec:\n  - name: caf\xe9\n", "UTF-8"),
        (b"spec: []\n\0id: x", "NUL"),
        (b"\xff\xfe\0\0s\0\0\0:\0\0\0", "save it as UTF-8"),
        (b"s\0p\0e\0c\0:\0", "save it as UTF-8"),
        (b"type: vm/kvm\nname: a", "under `spec:`"),
        (b"spec:\n\t- a", "plain spaces"),
        (b"spec: &a [*a]", "alias"),
        (b"spec: [{type: nic, network: a}]", "no `name` or `id`"),
        (b"id: a\nspec: []\n---\nid: a\nspec: []", "two requests"),
    ] {
        let (_, message) = first_problem(bytes);
        assert!(message.contains(expected), "{expected}: {message}");
    }
}

#[test]
fn a_refusal_never_shows_a_password() {
    for bad in [
        "vnc_password: hunter2hunter2",
        "vnc_password:hunter2",
        "vnc_password=hunter2",
        "vnc_password: 'hunter2",
        "vnc_pasword: hunter2",
    ] {
        let (_, message) =
            first_problem(format!("spec: [{{type: vm, name: a, vcpus: 1, memory: 1g, {bad}}}]"));
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert!(!format!("{:?}", RequestFile::parse(LONG.as_bytes()).unwrap()).contains("s3<r"));
}

#[test]
fn past_a_limit_the_refusal_names_it() {
    let vm = |extra: &str| format!("spec: [{{type: vm, name: a, vcpus: 1, memory: 1g, {extra}}}]");
    let laughs: String =
        (1..40).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let chain: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let volumes =
        |count| (0..count).map(|n| format!("- {{type: volume, name: v{n}, size: 1g}}\n")).collect::<String>();
    for (file, limit) in [
        (format!("{SHORT}#{}", " ".repeat(4 << 20)), "4 MiB"),
        (format!("a0: &a0 lol\n{laughs}"), "4 MiB"),
        (vm(&format!("count: 5000, cloud_init: {{user_data: {}}}", "x".repeat(1 << 20))), "4 MiB"),
        (format!("spec: {}", "[".repeat(100_000)), "32 levels"),
        (format!("a0: &a0 x\n{chain}"), "32 levels"),
        (format!("{}\n---\n", vm("count: 5000, status: deleted")).repeat(9000), "4 MiB"),
        (vm("count: 4000000000"), "5000 resources"),
        (vm("count: 2501, volumes: [{size: 1g}]"), "5000 resources"),
        (format!("spec:\n{}", volumes(5001)), "5000 resources"),
        (vm(&format!("volumes: [{}]", "{size: 1g}, ".repeat(25))), "24 `volumes`"),
    ] {
        let (_, message) = first_problem(&file);
        assert!(message.contains(limit), "{limit}: {message}");
    }
    assert_eq!(
        RequestFile::parse(format!("spec:\n{}", volumes(5000)).as_bytes()).unwrap().requests[0]
            .resources
            .len(),
        5000
    );
}

#[test]
fn the_schema_knows_every_key_that_an_expansion_uses() {
    fn keys(value: &serde_json::Value, found: &mut Vec<String>) {
        match value {
            serde_json::Value::Array(items) => items.iter().for_each(|item| keys(item, found)),
            serde_json::Value::Object(entries) => {
                for (key, value) in entries.iter().filter(|(key, _)| !key.contains('/')) {
                    found.push(key.clone());
                    if !["labels", "nodeSelector", "matchLabels"].contains(&key.as_str()) {
                        keys(value, found);
                    }
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    keys(
        &RequestFile::parse([SHORT, LONG, PLACED, NODES].join("---\n").as_bytes()).unwrap().expanded(),
        &mut found,
    );
    let schema = hostler_model::request::schema().to_string();
    assert!(found.len() > 50);
    found.iter().for_each(|key| assert!(schema.contains(&format!("\"{key}\":{{")), "{key}"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_refused_with_a_position_or_read_stably(
        long in any::<bool>(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-:#&*!|>\\[\\]{}'\"\n \t\u{a0}a0.]{0,3}|\\PC"), 1..4),
    ) {
        let mut text: Vec<char> = (if long { LONG } else { SHORT }).chars().collect();
        for (at, removed, inserted) in edits {
            let at = at.index(text.len() - 4);
            text.splice(at..at + removed, inserted.chars());
        }
        match RequestFile::parse(String::from_iter(text).as_bytes()) {
            Ok(file) => prop_assert_eq!(meaning(file.to_json()), file.to_json()),
            Err(problems) => prop_assert!(!problems.is_empty() && problems.iter().all(|problem| problem.at.is_some())),
        }
    }

    #[test]
    fn any_text_survives_the_way_to_the_scheduler(text in prop::collection::vec(any::<char>(), 1..12)) {
        let text = String::from_iter(text);
        let escaped: String = text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
        let sent = meaning(format!("spec: [{{type: vm, name: a, vcpus: 1, memory: 1g, cloud_init: {{user_data: \"{escaped}\"}}}}]"));
        let received: serde_json::Value = serde_json::from_str(&meaning(sent)).unwrap();
        prop_assert_eq!(&received["spec"][0]["cloud_init"]["user_data"], &text);
    }
}
