//! Reading affinity, ports and nodes.
#![cfg(test)]

use hostler_model::problem::Position;
use hostler_model::request::RequestFile;

const PLACED: &str = include_str!("../../examples/placement.yaml");
const NODES: &str = include_str!("../../examples/nodes.yaml");

fn meaning(text: &str) -> String {
    RequestFile::parse(text.as_bytes()).unwrap_or_else(|problems| panic!("{problems:#?}")).to_json()
}

#[test]
fn an_expansion_means_what_its_source_means() {
    for source in [PLACED, NODES] {
        assert_eq!(meaning(&meaning(source)), meaning(source));
    }
}

#[test]
fn kubernetes_spellings_and_the_short_ones_mean_the_same() {
    for (source, from, to) in [
        (PLACED, "requiredDuringSchedulingIgnoredDuringExecution", "required"),
        (PLACED, "preferred:", "preferredDuringSchedulingIgnoredDuringExecution:"),
        (PLACED, "podAntiAffinity", "vmAntiAffinity"),
        (PLACED, "vmAffinity:", "podAffinity:"),
        (PLACED, "vmAffinityTerm", "podAffinityTerm"),
        (PLACED, "values: [a, b]", "values: [b, a, b]"),
        (PLACED, "values: [16]", "values: ['016']"),
        (PLACED, "operator: In", "operator: in"),
        (PLACED, "topologyKey: zone}", "topologyKey: zone, namespaces: [default], namespaceSelector: {}}"),
        (NODES, "dedicated=db:NoSchedule", "{key: dedicated, value: db, effect: NoSchedule}"),
        (NODES, "type: node", "type: resource/Node"),
    ] {
        assert!(source.contains(from), "{from}");
        assert_eq!(meaning(&source.replace(from, to)), meaning(source), "{to}");
    }
}

/// `§` marks where the problem should point.
#[test]
fn a_bad_rule_is_refused_with_its_position_and_a_remedy() {
    let (zones, labels) = ("{key: zone, operator: In, values: [a, b]}", "matchLabels: {app: web}");
    let (ports, taint) = ("ports: [{host: 8080, guest: 80}]", "dedicated=db:NoSchedule");
    let bare = "spec: [{type: vm, name: a, vcpus: 1, memory: 1g, annotations: {affinity: {nodeAffinity: {required: X}}}}]";
    for (source, clean, bad, expected) in [
        (PLACED, "operator: In", "operator: §Inn", "did you mean `In`?"),
        (PLACED, zones, "{key: zone, operator: §In}", "needs `values`"),
        (PLACED, zones, "{key: zone, operator: NotIn, values: §[]}", "needs `values`"),
        (PLACED, zones, "{key: zone, operator: Exists, values: §[a]}", "takes no values"),
        (PLACED, zones, "§{key: zone, values: [a]}", "has no `operator`"),
        (PLACED, "key: zone", "key: §'a b'", "not a label key"),
        (PLACED, "values: [a, b]", "values: [a, §'b c']", "not a label value"),
        (PLACED, "values: [16]", "values: §[16, 32]", "takes one value"),
        (PLACED, "values: [16]", "values: §[many]", "use a whole number"),
        (PLACED, "values: [16]", "values: §[99999999999999999999]", "use a whole number"),
        (PLACED, "weight: 50", "weight: §0", "from 1 to 100"),
        (PLACED, "weight: 50", "weight: §101", "from 1 to 100"),
        (PLACED, "podAntiAffinity", "§podAntiAfinity", "did you mean `podAntiAffinity`?"),
        (PLACED, "topologyKey: zone", "topologyKey: §''", "not a label key"),
        (PLACED, labels, "§app: web", "unknown field `app`"),
        (PLACED, labels, "matchExpressions: [{key: a, operator: §Gt, values: [1]}]", "nodes' labels only"),
        (PLACED, "effect: NoSchedule", "effect: §NoSchedul", "did you mean `NoSchedule`?"),
        (
            PLACED,
            "effect: NoSchedule",
            "effect: NoSchedule, tolerationSeconds: §5",
            "needs `effect: NoExecute`",
        ),
        (PLACED, "{key: dedicated, value", "§{value", "has no `key`"),
        (PLACED, ports, "ports: [§{host: 4789, guest: 80, protocol: udp}]", "carries VXLAN"),
        (PLACED, "nics: [{network: private}]\n    ports: ", "ports: §", "`network/nat`"),
        (bare, "X", "{nodeSelectorTerms: §[]}", "is empty"),
        (bare, "X", "§[{matchExpressions: []}]", "under `nodeSelectorTerms:`"),
        (
            bare,
            "X",
            "{nodeSelectorTerms: [{matchFields: [{key: §name, operator: In, values: [a]}]}]}",
            "metadata.name",
        ),
        (NODES, taint, "§dedicated=db", "is not a taint"),
        (NODES, taint, "{key: a, effect: §Never}", "unknown effect"),
        (NODES, taint, "'a=1:NoSchedule', §'a=2:NoSchedule'", "given twice"),
        (NODES, "name: hv2", "name: §hv1", "is also on line"),
        (NODES, "type: node", "type: §nodes", "did you mean `node`?"),
        (NODES, "memory: 64GiB", "memory: §64", "no unit"),
    ] {
        assert!(source.contains(clean), "{clean}");
        let marked = source.replacen(clean, bad, 1);
        let problem = RequestFile::parse(marked.replace('§', "").as_bytes()).expect_err(bad).remove(0);
        assert!(problem.message.contains(expected), "{bad}: {problem}");
        assert!(problem.message.contains("; "), "{bad}: {problem}");
        let (before, _) = marked.split_once('§').unwrap();
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        assert_eq!(
            problem.at,
            Some(Position { line: before.matches('\n').count() + 1, column }),
            "{bad}: {problem}"
        );
    }
}
