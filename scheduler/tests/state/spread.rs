//! `topologySpreadConstraints` over whole requests and moves. What one VM may do is checked against kube-scheduler's answers.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{HOST, Rig, vm};

fn spread(key: &str, extra: &str) -> String {
    format!(
        "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: {key}, labelSelector: {{matchLabels: {{app: web}}}}, {extra}}}]"
    )
}

fn web(name: &str, extra: &str) -> String {
    vm(name, &format!("labels: {{app: web}}, {extra}"))
}

fn counts(rig: &Rig) -> Vec<usize> {
    let count = |number| {
        rig.cluster.on_node(rig.node(&format!("hv{number}")).id).filter(|own| own.vm().is_some()).count()
    };
    (1..=rig.cluster.node_count()).map(count).collect()
}

#[test]
fn a_request_is_spread_over_zones_whatever_room_they_have() {
    for extra in ["", "whenUnsatisfiable: ScheduleAnyway"] {
        let mut rig = Rig::marked(&["zone=a", "zone=a", "zone=b", ""]);
        rig.apply_annotated("a", &spread("zone", extra), &[&web("w", "count: 8")]).unwrap();
        assert_eq!(counts(&rig), [2, 2, 4, 0], "{extra}");
    }
}

#[test]
fn a_full_zone_holds_a_required_spread_back_until_it_gains_room_and_a_preferred_one_not_at_all() {
    let mut rig = Rig::marked(&["zone=a", "zone=a", "zone=b"]);
    rig.apply_annotated("filler", "nodeName: hv3", &[&vm("filler", "memory: 7g")]).unwrap();
    let waiting =
        rig.apply_annotated("a", &spread("zone", ""), &[&web("w", "count: 4")]).unwrap().waiting.concat();
    assert!(waiting.contains("another VM with app=web in its zone would pass the maxSkew of 1"), "{waiting}");
    rig.delete(&["request/filler"]).unwrap();
    rig.settle();
    assert_eq!(counts(&rig), [1, 1, 2]);
    rig.apply_annotated("b", &spread("zone", "whenUnsatisfiable: ScheduleAnyway"), &[&web("x", "count: 18")])
        .unwrap();
    assert_eq!(counts(&rig), [7, 7, 8]);
}

#[test]
fn a_drained_node_stays_the_emptiest_domain_unless_taints_are_honoured() {
    for (extra, can_move) in [("", false), ("nodeTaintsPolicy: Honor", true)] {
        let mut rig = Rig::new(3);
        rig.apply_annotated("a", &spread(HOST, extra), &[&web("w", "count: 3")]).unwrap();
        rig.settle();
        assert_eq!(rig.drain("hv1", false).moves[0].to.is_some(), can_move, "{extra}");
    }
}

/// Whether the VMs, by their GiB, can come one after the other with no zone ever two ahead of another.
fn fits(left: &[u64], free: &mut [(usize, u64)], zones: &mut [u64; 3]) -> bool {
    let least = free.iter().map(|(zone, _)| zones[*zone]).min().unwrap();
    left.is_empty()
        || (0..left.len()).any(|turn| {
            let mut rest = left.to_vec();
            let size = rest.remove(turn);
            (0..free.len()).any(|node| {
                let (zone, room) = free[node];
                room >= size && zones[zone] == least && {
                    (free[node].1, zones[zone]) = (room - size, least + 1);
                    let is_found = fits(&rest, free, zones);
                    (free[node].1, zones[zone]) = (room, least);
                    is_found
                }
            })
        })
}

#[test]
fn a_request_waits_only_if_no_order_and_no_choice_of_nodes_would_fit() {
    let mut outcomes = [0, 0];
    for seed in 0..150 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut free = [(); 4].map(|()| (random.random_range(0..3), 8));
        let marks = free.map(|(zone, _)| format!("zone=z{zone}"));
        let mut rig = Rig::marked(&marks.each_ref().map(String::as_str));
        let sizes: Vec<u64> = (0..random.random_range(4..=6)).map(|_| random.random_range(2..=7)).collect();
        let vms: Vec<_> = sizes
            .iter()
            .enumerate()
            .map(|(number, size)| web(&format!("w{number}"), &format!("memory: {size}g")))
            .collect();
        rig.apply_annotated("a", &spread("zone", ""), &Vec::from_iter(vms.iter().map(String::as_str)))
            .unwrap();
        let is_placed = rig.node_of("vm/w0").is_some();
        assert_eq!(is_placed, fits(&sizes, &mut free, &mut [0; 3]), "seed {seed}");
        let of_zone = |zone| {
            free.iter()
                .zip(counts(&rig))
                .filter(|(node, _)| node.0 == zone)
                .map(|(_, count)| count)
                .sum::<usize>()
        };
        let by_zone = free.map(|(zone, _)| of_zone(zone));
        assert!(by_zone.iter().max().unwrap() - by_zone.iter().min().unwrap() <= 1, "seed {seed}");
        outcomes[usize::from(is_placed)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 20), "{outcomes:?}");
}

#[test]
fn a_malformed_constraint_is_refused_with_its_cause() {
    for (constraint, cause) in [
        ("{topologyKey: zone}", "maxSkew"),
        ("{maxSkew: 0, topologyKey: zone}", "from 1"),
        ("{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: Never}", "DoNotSchedule"),
        (
            "{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, minDomains: 2}",
            "`minDomains` needs",
        ),
        ("{maxSkew: 1, topologyKey: zone, matchLabelKeys: [rev]}", "labelSelector"),
        ("{maxSkew: 1, topologyKey: zone}, {maxSkew: 2, topologyKey: zone}", "an earlier constraint"),
    ] {
        let refusal = Rig::new(1).apply_annotated(
            "a",
            &format!("topologySpreadConstraints: [{constraint}]"),
            &[&web("w", "")],
        );
        assert!(format!("{:?}", refusal.as_ref().unwrap_err()).contains(cause), "{refusal:?}");
    }
}
