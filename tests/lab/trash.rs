//! Deleted volumes come back whole, and go for good when their room is needed.

use serde_json::Value;

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, request};
use crate::support::until;
use crate::up;

fn trash(lab: &Lab) -> Vec<String> {
    let all: Vec<Value> = serde_json::from_str(&lab.run(&["trash", "list", "-o", "json"]).ok()).unwrap();
    all.iter().map(|volume| volume["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_deleted_disk_comes_back_with_its_data_until_the_trash_is_emptied() {
    let lab = up(&["--nodes", "1"]);
    let web = request("web", &[&guest_vm("web", "node1", "{name: data, size: 8m, type: volume/nfs}", "")]);
    lab.realize(&web);
    Guest::of(&lab, "web").sh("echo precious | dd of=/dev/vdb conv=fsync");

    let deleted = lab.run(&["delete", "request", "web", "--yes", "--wait"]);
    assert!(deleted.stderr.contains("hostler undelete volume web-"), "{deleted:?}");
    assert_eq!(trash(&lab), ["web-data", "web-disk0"]);
    lab.run(&["undelete", "volume", "web-data"]).ok();
    lab.realize(&web);
    assert_eq!(Guest::of(&lab, "web").sh("head -c 8 /dev/vdb"), "precious");

    lab.run(&["undelete", "volume", "web-disk0"]).fails(1, "--as");
    lab.run(&["trash", "empty"]).fails(2, "--yes");
    lab.run(&["trash", "empty", "--yes"]).ok();
    lab.run(&["delete", "request", "web", "--yes", "--now", "--wait"]).ok();
    assert_eq!(lab.vm_files(), Vec::<std::path::PathBuf>::new());
}

#[test]
fn the_oldest_in_the_trash_makes_room_for_a_new_volume() {
    let lab = up(&["--nodes", "1"]);
    lab.sh("node1", "mkdir /run/small; mount -t tmpfs -o size=100m tmpfs /run/small");
    let image = lab.path("images/noise.raw");
    lab.sh("node1", "head -c 26M /dev/urandom >/run/lab/host/noise");
    std::fs::copy(lab.path("node1/noise"), image).unwrap();
    lab.realize(&request("small", &["{type: share, name: small, path: /run/small}"]));
    let volume = |name: &str| {
        request(
            name,
            &[&format!("{{type: volume/nfs, name: {name}, share: small, size: 32m, image: noise.raw}}")],
        )
    };
    until("the node has seen the image", || lab.get("node", "node1")["images"].to_string().contains("noise"));
    for name in ["first", "second", "third"] {
        lab.realize(&volume(name));
        lab.run(&["delete", "volume", name, "--yes", "--wait"]).ok();
    }
    lab.realize(&volume("fourth"));
    assert_eq!(trash(&lab), ["second", "third"]);
}
