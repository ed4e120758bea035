//! The hardware that a VM is given, keeps, and asks of its node.

use hostler_api::wire::{ErrorCode, GuestStatus};
use hostler_model::assigned::{self, HardwareVersion};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::cpu::{self, Cpu, PORTABLE_CPU};
use hostler_model::node::Virtualization;
use hostler_scheduler::moves::failover_outlook;
use hostler_scheduler::{Command, Config, cpu_warning};

use crate::harness::{Rig, actions, assert_refused, vm};

const SHARED: &str = "volumes: [{size: 1g, type: volume/nfs}]";
const ON_HV1: &str = "annotations: {nodeName: hv1}";
const ICELAKE: &str = "Icelake-Server-noTSX Haswell-noTSX-IBRS";
const HASWELL: &str = "Haswell-noTSX-IBRS";

fn set_cpu(rig: &mut Rig, node: &str, vendor: &str, models: &str, mitigations: &str) {
    let features = format!("{} {mitigations}", cpu::level("x86-64-v3").unwrap().join(" "));
    rig.set_facts(node, |facts| {
        facts.virtualization = Some(Virtualization::Kvm);
        facts.cpu = Cpu { vendor: vendor.to_owned(), features, models: models.to_owned() };
    });
}

fn with_firmware(nodes: usize) -> Rig {
    let mut rig = Rig::new(nodes);
    rig.add_share();
    for number in 1..=nodes {
        rig.set_facts(&format!("hv{number}"), |facts| {
            facts.uefi = true;
            facts.secure_boot = true;
            facts.tpm = true;
        });
    }
    rig
}

fn assigned(rig: &Rig, name: &str) -> assigned::Vm {
    let node = rig.node_of(&format!("vm/{name}")).unwrap();
    rig.assignment(node).vms.into_iter().find(|vm| vm.name.as_str() == name).unwrap()
}

fn cpu_of(rig: &Rig, name: &str) -> String {
    let vm = assigned(rig, name);
    Vec::from_iter(vm.hardware.cpu_model.into_iter().chain(vm.cpu_features)).join(" ")
}

fn upgrade(rig: &mut Rig, name: &str) -> String {
    actions(&rig.execute(Command::Upgrade(&name.parse().unwrap())).unwrap())
}

#[test]
fn a_new_vm_gets_the_newest_cpu_that_its_vendors_nodes_share() {
    let mut rig = Rig::new(3);
    set_cpu(&mut rig, "hv1", "Intel", ICELAKE, "md-clear ssbd");
    set_cpu(&mut rig, "hv2", "Intel", HASWELL, "ssbd");
    set_cpu(&mut rig, "hv3", "AMD", "EPYC EPYC-Milan", "ibpb");
    rig.apply("a", &[&vm("intel", ON_HV1), &vm("amd", "annotations: {nodeName: hv3}")]).unwrap();
    assert_eq!(cpu_of(&rig, "intel"), "Haswell-noTSX-IBRS ssbd");
    assert_eq!(cpu_of(&rig, "amd"), "EPYC-Milan ibpb");
}

#[test]
fn a_vm_keeps_its_cpu_until_it_is_upgraded_and_an_older_host_is_warned_of() {
    let mut rig = Rig::new(2);
    set_cpu(&mut rig, "hv1", "Intel", ICELAKE, "ssbd");
    rig.apply("a", &[&vm("db", "")]).unwrap();
    rig.settle();
    assert_eq!(cpu_warning(&rig.cluster, rig.node("hv1")), None);

    set_cpu(&mut rig, "hv2", "Intel", HASWELL, "ssbd");
    rig.apply("a", &[&vm("db", "labels: {edited: yes}")]).unwrap();
    assert_eq!(cpu_of(&rig, "db"), "Icelake-Server-noTSX ssbd");
    assert!(cpu_warning(&rig.cluster, rig.node("hv2")).unwrap().contains(": db."));
    assert_refused(rig.migrate("db", None), ErrorCode::Refused, "cannot run the model Icelake");

    assert_eq!(upgrade(&mut rig, "db"), "db updated");
    assert_eq!(cpu_of(&rig, "db"), "Haswell-noTSX-IBRS ssbd");
    assert_eq!(cpu_warning(&rig.cluster, rig.node("hv2")), None);
}

#[test]
fn a_cluster_can_set_the_default_cpu() {
    let mut rig = Rig::new(2);
    set_cpu(&mut rig, "hv1", "Intel", HASWELL, "");
    set_cpu(&mut rig, "hv2", "Intel", ICELAKE, "");
    let config = Config { default_cpu_model: Some("Icelake-Server-noTSX".to_owned()), ..Config::default() };
    rig.execute(Command::Configure(&config)).unwrap();
    rig.apply("a", &[&vm("db", "")]).unwrap();
    assert_eq!((rig.node_of("vm/db"), cpu_of(&rig, "db").as_str()), (Some("hv2"), "Icelake-Server-noTSX"));
}

#[test]
fn a_level_that_no_node_reaches_is_refused_with_those_that_they_do() {
    let mut rig = Rig::new(1);
    set_cpu(&mut rig, "hv1", "Intel", HASWELL, "");
    assert_refused(
        rig.apply("a", &[&vm("db", "cpu_model: x86-64-v4")]),
        ErrorCode::Invalid,
        "x86-64-v3, host-model",
    );
    rig.apply("a", &[&vm("db", "cpu_model: X86_64-V3")]).unwrap();
    assert_eq!(cpu_of(&rig, "db"), "x86-64-v3");
}

#[test]
fn a_vm_of_an_older_agent_keeps_its_hardware_until_it_is_upgraded() {
    let mut rig = Rig::with_capabilities(2, Capabilities::NONE);
    rig.apply("a", &[&vm("db", ON_HV1)]).unwrap();
    assert_refused(rig.execute(Command::Upgrade(&"db".parse().unwrap())), ErrorCode::Refused, "too old");
    for (node, machine) in [("hv1", "pc-q35-10.0"), ("hv2", "pc-q35-9.2")] {
        set_cpu(&mut rig, node, "Intel", HASWELL, "");
        rig.set_facts(node, |facts| {
            facts.capabilities = Capabilities::all();
            facts.machine = Some(machine.to_owned());
        });
    }
    rig.apply("a", &[&vm("db", ON_HV1)]).unwrap();
    let old = assigned(&rig, "db");
    assert_eq!((old.hardware_version, old.machine.as_str()), (HardwareVersion::FIRST, "pc-q35-7.2"));
    assert_eq!(cpu_of(&rig, "db"), PORTABLE_CPU);

    assert_eq!(upgrade(&mut rig, "db"), "db updated");
    let new = assigned(&rig, "db");
    assert_eq!((new.hardware_version, new.machine.as_str()), (HardwareVersion::SECOND, "pc-q35-9.2"));
    assert_eq!((new.generation, new.boot), (old.generation + 1, old.boot));
    assert_eq!(upgrade(&mut rig, "db"), "db unchanged");
}

#[test]
fn each_newer_field_waits_for_an_agent_that_knows_it() {
    let network = "{type: network/vxlan, name: lan, parameters: {vni: 5000}}";
    for field in [
        "os: windows",
        "tpm: true",
        "disk_bus: sata",
        "nic_model: e1000e",
        "max_vcpus: 4",
        "memory: 1g, max_memory: 8g",
        "cpu_model: x86-64-v3",
        "cdroms: [a.iso]",
        "devices: {gpu: 1}",
        "volumes: [{size: 1g, iops: 100}]",
        "nics: [{network: lan, bandwidth: 1MiB}]",
    ] {
        let mut rig = Rig::with_capabilities(1, Capabilities::all() - Capability::Guests.into());
        let waiting = rig.apply("a", &[network, &vm("db", field)]).unwrap().waiting;
        assert!(waiting[0].contains("lacks the capability `guests`"), "{field}: {waiting:?}");
    }
}

#[test]
fn a_node_without_a_tpm_refuses_the_edit_that_adds_one() {
    let mut rig = with_firmware(1);
    rig.set_facts("hv1", |facts| facts.tpm = false);
    rig.apply("a", &[&vm("db", "firmware: uefi")]).unwrap();
    assert_refused(rig.apply("a", &[&vm("db", "tpm: true")]), ErrorCode::Refused, "install swtpm");
}

#[test]
fn a_node_that_lacks_a_cdrom_is_not_chosen() {
    let mut rig = Rig::new(2);
    rig.add_share();
    rig.set_facts("hv2", |facts| facts.images.extend(["a.iso".to_owned()]));
    rig.apply("a", &[&vm("db", &format!("cdroms: [a.iso], {SHARED}"))]).unwrap();
    rig.settle();
    assert_eq!(rig.node_of("vm/db"), Some("hv2"));
    assert_refused(rig.migrate("db", None), ErrorCode::Refused, "image a.iso is not in the image folders");
    assert!(failover_outlook(&rig.cluster, rig.get("vm/db")).unwrap().message.contains("a.iso"));
    assert_refused(
        rig.apply("a", &[&vm("db", &format!("cdroms: [b.iso], {SHARED}"))]),
        ErrorCode::Refused,
        "b.iso",
    );
}

#[test]
fn a_uefi_guest_of_an_older_agent_fails_over_once_its_variables_are_beside_its_volume() {
    let mut rig = with_firmware(2);
    rig.set_facts("hv1", |facts| facts.capabilities = Capabilities::NONE);
    rig.fill_hv1("a", "", &[&vm("db", &format!("{SHARED}, firmware: uefi"))]);
    let outlook = |rig: &Rig| failover_outlook(&rig.cluster, rig.get("vm/db")).unwrap();
    assert_eq!(assigned(&rig, "db").firmware_volume, None);

    // While another node is old, the VM must still be able to move there.
    rig.set_facts("hv2", |facts| facts.capabilities = Capabilities::NONE);
    rig.set_facts("hv1", |facts| facts.capabilities = Capabilities::all());
    rig.settle();
    assert_eq!(assigned(&rig, "db").firmware_volume, None);

    rig.set_facts("hv2", |facts| facts.capabilities = Capabilities::all());
    rig.settle();
    assert_eq!(assigned(&rig, "db").firmware_volume, Some(rig.get("volume/db-disk0").id));
    assert!(outlook(&rig).message.contains("UEFI variables are on its node's own disk"));

    let mut report = rig.obedient_report("hv1");
    let moved = GuestStatus { is_firmware_on_volume: true, ..GuestStatus::default() };
    report.statuses.get_mut(&rig.get("vm/db").id).unwrap().guest = Some(Box::new(moved));
    rig.report("hv1", &report);
    assert!(outlook(&rig).possible);
}

#[test]
fn the_tpm_state_stays_beside_its_volume_whatever_the_order() {
    let mut rig = with_firmware(1);
    let mut list = |fields: &str| {
        let volumes = ["{type: volume, name: a, size: 1g}", "{type: volume, name: b, size: 1g}"];
        let outcome = rig.apply("r", &[volumes[0], volumes[1], &vm("db", fields)]);
        rig.settle();
        outcome.map(|_| {
            rig.cluster.resource(assigned(&rig, "db").firmware_volume.unwrap()).unwrap().name.to_string()
        })
    };
    assert_eq!(list("tpm: true, volumes: [a, b]").unwrap(), "a");
    assert_eq!(list("tpm: true, volumes: [b, a]").unwrap(), "a");
    assert!(list("tpm: true, volumes: [b]").unwrap_err().detail.contains("has the TPM state"));
    assert_eq!(list("firmware: uefi, volumes: [b]").unwrap(), "b");
}

fn with_gpus(counts: &[u32]) -> Rig {
    let mut rig = Rig::new(counts.len());
    for (count, number) in counts.iter().zip(1..).filter(|(count, _)| **count > 0) {
        rig.set_facts(&format!("hv{number}"), |facts| facts.devices = [("gpu".to_owned(), *count)].into());
    }
    rig
}

#[test]
fn a_vm_waits_until_a_device_is_free() {
    let mut rig = with_gpus(&[0, 1]);
    rig.apply("a", &[&vm("first", "devices: {gpu: 1}")]).unwrap();
    assert_eq!(rig.node_of("vm/first"), Some("hv2"));
    let waiting = rig.apply("b", &[&vm("second", "devices: {gpu: 1}")]).unwrap().waiting;
    assert!(waiting[0].contains("not enough devices of the class gpu (needs 1; 0 is free)"), "{waiting:?}");
    assert!(waiting[0].contains("offers no device of the class gpu"), "{waiting:?}");
    rig.delete(&["vm/first"]).unwrap();
    rig.settle();
    assert_eq!(rig.node_of("vm/second"), Some("hv2"));
}

#[test]
fn the_vms_of_one_request_share_the_devices_out() {
    let mut rig = with_gpus(&[2, 1]);
    rig.apply("a", &[&vm("a", "devices: {gpu: 1}"), &vm("b", "devices: {gpu: 2}")]).unwrap();
    assert_eq!([rig.node_of("vm/a"), rig.node_of("vm/b")], [Some("hv2"), Some("hv1")]);
    let more = [vm("a", "devices: {gpu: 2}"), vm("b", "devices: {gpu: 2}")];
    assert_refused(rig.apply("a", &[&more[0], &more[1]]), ErrorCode::Refused, "needs 2; 1 is free");
}

#[test]
fn a_drain_says_first_that_a_vm_with_a_device_cannot_move_live() {
    let mut rig = with_gpus(&[1, 1]);
    rig.fill_hv1("a", "", &[&vm("gpu", "devices: {gpu: 1}"), &vm("plain", "")]);
    let moves = rig.drain("hv1", false).moves;
    assert!(moves.iter().any(|planned| planned.reason.contains("cannot move while it runs")), "{moves:?}");
    assert!(rig.assignment("hv1").moves.is_empty());
    rig.apply("a", &[&vm("gpu", "devices: {gpu: 1}, status: poweroff"), &vm("plain", "")]).unwrap();
    rig.migrate("gpu", Some("hv2")).unwrap();
}
