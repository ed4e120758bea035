//! NoExecute and failover, on a clock that the test turns.

use std::time::{Duration, Instant};

use hostler_api::wire::{Heartbeat, LossOptions, Report, Role};
use hostler_model::assigned::Goal;
use hostler_model::value::Id;
use hostler_scheduler::records::Cause;
use hostler_scheduler::{Caller, Config, Core};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::harness::{Rig, vm};

const SHARED: &str = "volumes: [{type: volume/nfs, size: 1g}]";

/// A scheduler that has just started. Its nodes report what they hold, and take no step of any move.
struct Clocked {
    core: Core,
    now: Instant,
    /// By name, the nodes that are heard.
    heard: Vec<(String, Id, Report)>,
}

impl Clocked {
    fn start(rig: &Rig, config: &Config) -> Self {
        let (now, node) = (Instant::now(), |node: &hostler_scheduler::records::Node| {
            (node.name.to_string(), node.id, rig.obedient_report(node.name.as_str()))
        });
        Self {
            core: Core::new(rig.reloaded(), config, StdRng::seed_from_u64(0), now),
            now,
            heard: rig.cluster.nodes().map(node).collect(),
        }
    }

    fn silence(mut self, nodes: &[&str]) -> Self {
        self.heard.retain(|(name, ..)| !nodes.contains(&name.as_str()));
        self
    }

    /// The first of the next seconds after which `holds` does.
    fn first(&mut self, seconds: u64, holds: impl Fn(&Core) -> bool) -> Option<u64> {
        (1..=seconds).find(|_| {
            self.now += Duration::from_secs(1);
            for (_, id, report) in &self.heard {
                self.core.heartbeat(*id, Heartbeat::new(*id, 0, Some(report.clone())), self.now).unwrap();
            }
            self.core.tick(self.now).unwrap();
            self.core.cluster.follow_up();
            holds(&self.core)
        })
    }

    fn first_move(&mut self, seconds: u64) -> Option<u64> {
        self.first(seconds, |core| core.cluster.moves().next().is_some())
    }
}

fn rig_with(nodes: usize, annotations: &str, vms: &[&str]) -> Rig {
    let mut rig = Rig::new(nodes);
    rig.add_share();
    rig.fill_hv1("a", annotations, vms);
    rig
}

fn tolerating(tolerations: &[(&str, &str)]) -> String {
    let one = |(key, seconds): &(&str, &str)| {
        format!("{{key: '{key}', operator: Exists, effect: NoExecute, tolerationSeconds: {seconds}}}")
    };
    format!("tolerations: [{}]", tolerations.iter().map(one).collect::<Vec<_>>().join(", "))
}

#[test]
fn each_taint_takes_its_first_toleration_and_the_least_time_wins() {
    type Tolerations = &'static [(&'static str, &'static str)];
    let cases: [(Tolerations, Option<u64>); 6] = [
        (&[], Some(1)),
        (&[("a", "null")], Some(1)),
        (&[("", "null")], None),
        (&[("a", "30"), ("b", "20")], Some(21)),
        (&[("a", "30"), ("", "50"), ("a", "5")], Some(31)),
        (&[("", "-4")], Some(1)),
    ];
    for (tolerations, evicted) in cases {
        let mut rig = rig_with(2, &tolerating(tolerations), &[&vm("db", "")]);
        rig.mark("hv1", "a:NoExecute b:NoExecute c:NoSchedule");
        assert_eq!(Clocked::start(&rig, &Config::default()).first_move(400), evicted, "{tolerations:?}");
    }
}

#[test]
fn a_vm_fails_over_after_the_silence_and_its_toleration_counted_from_the_schedulers_start() {
    for (tolerations, after) in [
        (&[][..], Some(341)),
        (&[("node.kubernetes.io/unreachable", "10")], Some(51)),
        (&[("", "null")], None),
    ] {
        let rig = rig_with(2, &tolerating(tolerations), &[&vm("db", SHARED)]);
        let mut scheduler = Clocked::start(&rig, &Config::default()).silence(&["hv1"]);
        assert_eq!(scheduler.first_move(400), after, "{tolerations:?}");
        assert!(scheduler.core.cluster.moves().all(|migration| migration.cause == Cause::Failover));
    }
    // Neither a node that was unreachable before a restart, nor the scheduler's own pause, cuts the wait short.
    let mut rig = rig_with(2, &tolerating(&[("", "0")]), &[&vm("db", SHARED)]);
    rig.execute(hostler_scheduler::Command::Silent { node: rig.node("hv1").id }).unwrap();
    let mut scheduler = Clocked::start(&rig, &Config::default()).silence(&["hv1"]);
    assert_eq!(scheduler.first_move(30), None);
    scheduler.now += Duration::from_secs(3600);
    assert_eq!(scheduler.first_move(100), Some(41));
}

#[test]
fn what_cannot_fail_over_says_why_and_waits() {
    let local = "{type: volume, name: spare, size: 1g}";
    for (annotations, extra, cause) in [
        ("", "volumes: [{size: 1g}]", "volume \"db-disk0\" is on its node's own disk"),
        ("", "", "it has no volume"),
        ("same_host: true", SHARED, "same_host binds it to volume \"spare\""),
        ("nodeName: hv1", SHARED, "nodeName asks for hv1"),
    ] {
        let mut rig = Rig::new(2);
        rig.add_share();
        rig.fill_hv1("a", annotations, &[&vm("db", extra), local]);
        let failover = hostler_scheduler::moves::failover_outlook(&rig.cluster, rig.get("vm/db")).unwrap();
        assert!(!failover.possible, "{failover:?}");
        assert!(failover.message.contains(cause), "{failover:?}");
        let mut scheduler = Clocked::start(&rig, &Config::default()).silence(&["hv1"]);
        assert_eq!(scheduler.first_move(400), None, "{cause}");
        assert_eq!(scheduler.core.cluster.resource(rig.get("vm/db").id).unwrap().goal(), Some(Goal::Run));
    }
}

#[test]
fn only_an_operators_taint_stops_a_vm_that_has_nowhere_to_go() {
    let mut rig = rig_with(1, &tolerating(&[("hostler.io/not-ready", "0")]), &[&vm("db", "")]);
    let id = rig.get("vm/db").id;
    let is_stopped = |core: &Core| core.cluster.resource(id).unwrap().goal() == Some(Goal::Stop);
    let mut scheduler = Clocked::start(&rig, &Config::default());
    scheduler.heard[0].2.problem = Some("it is sick".to_owned());
    assert_eq!(scheduler.first(400, is_stopped), None);
    assert!(scheduler.core.cluster.resource(id).unwrap().last_move_failure().is_some(), "it was never due");
    rig.mark("hv1", "repair:NoExecute");
    assert_eq!(Clocked::start(&rig, &Config::default()).first(400, is_stopped), Some(1));
}

#[test]
fn failover_is_rate_limited_and_pauses_while_most_nodes_are_silent() {
    let rig = rig_with(5, &tolerating(&[("", "0")]), &[&vm("db", &format!("{SHARED}, count: 5"))]);
    let config = Config { failovers_per_minute: 2.try_into().unwrap(), ..Config::default() };
    let mut scheduler = Clocked::start(&rig, &config).silence(&["hv1", "hv2"]);
    let begun = [2, 4, 5].map(|count| scheduler.first(100, |core| core.cluster.moves().count() == count));
    assert_eq!(begun, [Some(41), Some(60), Some(60)]);

    let mut scheduler = Clocked::start(&rig, &config).silence(&["hv1", "hv2", "hv3"]);
    assert!(scheduler.first_move(400).is_none());
    assert!(hostler_scheduler::moves::is_failover_paused(&scheduler.core.cluster));
    // The rest may be about to return too.
    scheduler.heard.push(("hv2".to_owned(), rig.node("hv2").id, rig.obedient_report("hv2")));
    assert_eq!(scheduler.first_move(100), Some(40));
}

#[test]
fn when_room_is_short_the_higher_priority_gets_it_though_its_node_or_its_time_comes_later() {
    let sized = |name, gib, priority| {
        vm(name, &format!("{SHARED}, memory: {gib}g, annotations: {{priority: {priority}}}"))
    };
    let moving = |clocked: &Clocked| {
        let cluster = &clocked.core.cluster;
        let mut names: Vec<_> =
            cluster.all(cluster.moves().map(|own| own.subject)).map(|vm| vm.name.to_string()).collect();
        names.sort();
        names
    };
    let mut rig = rig_with(
        3,
        &tolerating(&[("hostler.io/unreachable", "0")]),
        &[&sized("a", 4, -1), &sized("b", 2, 0), &sized("c", 2, 5)],
    );
    let mut clocked = Clocked::start(&rig, &Config::default()).silence(&["hv1"]);
    clocked.first_move(100).unwrap();
    assert_eq!(moving(&clocked), ["a", "b", "c"]);

    rig.mark("hv3", "cordon");
    rig.apply_annotated(
        "late",
        &format!("priority: 9, {}", tolerating(&[("hostler.io/unreachable", "60")])),
        &[&vm("db", &format!("{SHARED}, memory: 5g"))],
    )
    .unwrap();
    rig.mark("hv3", "uncordon");
    rig.settle();
    let mut clocked = Clocked::start(&rig, &Config::default()).silence(&["hv1", "hv2"]);
    clocked.first_move(100).unwrap();
    assert_eq!(moving(&clocked), ["c"]);
    clocked.first(100, |core| core.cluster.moves().count() > 1).unwrap();
    assert_eq!(moving(&clocked), ["c", "db"]);
    assert!(clocked.core.cluster.resource(rig.get("vm/b").id).unwrap().last_move_failure().is_some());
}

#[test]
fn rebalancing_runs_by_itself_only_when_it_is_set_and_all_is_calm_and_keeps_to_its_budget() {
    let rig = rig_with(4, "", &[&vm("v", "count: 8")]);
    let budget = toml::from_str("rebalance.moves_per_hour = 2").unwrap();
    assert_eq!(Clocked::start(&rig, &Config::default()).first_move(700), None);
    assert_eq!(Clocked::start(&rig, &budget).silence(&["hv4"]).first_move(700), None);
    let mut clocked = Clocked::start(&rig, &budget);
    assert_eq!(clocked.first_move(700), Some(300));
    let moves: Vec<_> = clocked.core.cluster.moves().cloned().collect();
    assert_eq!(Vec::from_iter(moves.iter().map(|own| own.cause)), [Cause::Rebalance; 2]);
    for own in &moves {
        let cancellation = hostler_api::wire::Cancellation {
            kind: hostler_model::kinds::Kind::Vm,
            name: hostler_model::value::Reference::Id(own.subject),
        };
        clocked.core.execute(hostler_scheduler::Command::Cancel(&cancellation)).unwrap();
    }
    let open = |core: &Core| {
        Vec::from_iter(core.cluster.moves().filter(|own| own.stage.is_open()).map(|own| own.subject))
    };
    assert_eq!(clocked.first(4000, |core| !open(core).is_empty()), Some(3600));
    assert!(moves.iter().all(|own| !open(&clocked.core).contains(&own.subject)));
}

#[test]
fn the_plan_of_a_loss_is_what_a_failover_does() {
    let mut rig = rig_with(3, "", &[&vm("db", &format!("{SHARED}, memory: 2g, count: 4"))]);
    rig.apply_annotated("b", "nodeName: hv2", &[&vm("there", "memory: 6g")]).unwrap();
    rig.apply_annotated("c", "nodeName: hv3", &[&vm("yonder", "memory: 4g")]).unwrap();
    rig.settle();
    let mut scheduler = Clocked::start(&rig, &Config::default()).silence(&["hv1"]);
    let plan = scheduler
        .core
        .plan_loss(
            &Caller::with_role("admin", Role::Admin),
            &[],
            &LossOptions { node: "hv1".parse().ok(), brief: true },
        )
        .unwrap();
    assert!(!plan.placed, "{plan:?}");
    assert!(plan.vms.iter().filter(|vm| vm.reason.contains("not enough memory")).count() == 1, "{plan:?}");
    scheduler.first_move(400).unwrap();
    for planned in &plan.vms {
        let in_flight =
            scheduler.core.cluster.resource(rig.get(&format!("vm/{}", planned.name)).id).unwrap().in_flight;
        assert_eq!(
            in_flight.map(|in_flight| &rig.cluster.node(in_flight.to).unwrap().name),
            planned.node.as_ref()
        );
    }
}
