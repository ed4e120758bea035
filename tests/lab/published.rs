//! Images in the forms that they are published in, each made by the real tool, and OVAs.

use std::path::Path;
use std::process::Command;

use crate::console::Guest;
use crate::lab::{Lab, request, vlan};
use crate::support::{files, run};
use crate::{ova, up, up_with_installer};

/// Each is the name of a file, and the command that makes it from `disk.raw`.
const FORMS: [(&str, &str); 17] = [
    ("a.raw.xz", "xz -0 <disk.raw >$1"),
    ("a.raw.zst", "zstd -q <disk.raw >$1"),
    ("a.img.gz", "(head -c 4096 disk.raw | gzip; tail -c +4097 disk.raw | gzip -1) >$1"),
    ("a.img.bz2", "bzip2 -1 <disk.raw >$1"),
    ("a.qcow2.xz", "qemu-img convert -f raw -O qcow2 disk.raw a.qcow2; xz -0 a.qcow2"),
    ("a.tar", "echo hello >README; tar -cf $1 README disk.raw"),
    ("sparse.tar.gz", "tar --format=oldgnu -Sczf $1 disk.raw"),
    ("a.zip", "zip -q $1 README disk.raw"),
    ("a.vmdk", "qemu-img convert -f raw -O vmdk disk.raw $1"),
    ("stream.vmdk", "qemu-img convert -f raw -O vmdk -o subformat=streamOptimized disk.raw $1"),
    (
        "flat.zip",
        "qemu-img convert -f raw -O vmdk -o subformat=monolithicFlat disk.raw f.vmdk; zip -q $1 f.vmdk f-flat.vmdk",
    ),
    ("a.vhdx", "qemu-img convert -f raw -O vhdx disk.raw $1"),
    ("vhdx.zip", "zip -q $1 a.vhdx"),
    ("a.vhd", "qemu-img convert -f raw -O vpc -o force_size disk.raw $1"),
    ("fixed.vhd", "qemu-img convert -f raw -O vpc -o force_size,subformat=fixed disk.raw $1"),
    ("fixed.vhd.xz", "xz -0k fixed.vhd"),
    ("a.vdi", "qemu-img convert -f raw -O vdi disk.raw $1"),
];

fn make(folder: &Path, name: &str, script: &str) {
    run(Command::new("sh").args(["-ec", script, "-", name]).current_dir(folder), b"").ok();
}

/// A disk of 24 MiB, with data at its start, in its middle and at its very end.
fn with_a_disk(lab: &Lab) -> std::path::PathBuf {
    let script = "truncate -s 24M $1; for at in 0 11 23; do seq $at 200000 | tr 0 '\\377' | head -c 1M | dd of=$1 bs=1M seek=$at conv=notrunc iflag=fullblock; done";
    make(&lab.path("images"), "disk.raw", script);
    lab.path("images")
}

fn volume(name: &str, size: &str, image: &str) -> String {
    format!("{{type: volume, name: {name}, size: {size}, image: {image}}}")
}

#[track_caller]
fn assert_holds_the_disk(lab: &Lab, volume: &str) {
    let id = lab.field("volume", volume, "id");
    lab.sh("node1", &format!("qemu-img compare -f qcow2 -F raw $HOSTLER_STATE_DIR/volumes/{id}.*.qcow2 /run/lab/images/disk.raw"));
}

#[test]
fn each_form_arrives_byte_for_byte_by_name_and_by_import() {
    let lab = up(&["--nodes", "1"]);
    let images = with_a_disk(&lab);
    FORMS.iter().for_each(|(name, script)| make(&images, name, script));
    let volumes = FORMS.map(|(name, _)| volume(name, "24m", name));
    lab.realize(&request("named", &volumes.each_ref().map(String::as_str)));
    for (name, _) in FORMS {
        assert_holds_the_disk(&lab, name);
        let imported = format!("imported-{name}");
        lab.run(&["volume", "import", &imported, images.join(name).to_str().unwrap()]).ok();
        assert_eq!(lab.field("volume", &imported, "size"), "24MiB", "{name}");
        assert_holds_the_disk(&lab, &imported);
    }
}

#[test]
fn a_hostile_image_is_refused_and_leaves_nothing() {
    let lab = up(&["--nodes", "1"]);
    let images = with_a_disk(&lab);
    let vmdk = "qemu-img convert -f raw -O vmdk disk.raw $1";
    let patch = |at: u32, bytes: &str| format!("printf '{bytes}' | dd of=$1 bs=1 seek={at} conv=notrunc");
    let extent = "createType=\"monolithicFlat\"\\nRW 8 FLAT \"/etc/passwd\" 0\\n";
    let cut = |format: &str| format!("qemu-img convert -f raw -O {format} disk.raw $1; truncate -s -512K $1");
    let hostile = [
        ("descriptor", format!("printf '# Disk DescriptorFile\\n{extent}' >$1"), "is a VMDK descriptor"),
        ("embedded", format!("{vmdk}; {}; {}", patch(12, "\\0\\0\\0\\0"), patch(512, extent)), "only one part"),
        ("child", "qemu-img create -f vmdk parent 24M; qemu-img create -f vmdk -F vmdk -b parent $1".to_owned(), "only the changes"),
        ("backed", "qemu-img create -f qcow2 -u -F raw -b /etc/passwd q 24M; xz <q >$1".to_owned(), "backing file"),
        ("climber", "tar -cPf $1 --transform s,^,../, disk.raw".to_owned(), "leads out of the archive"),
        ("link", "ln -s /etc/passwd link.raw; tar -cf $1 link.raw".to_owned(), "holds no disk"),
        ("two", "cp disk.raw b.raw; tar -czf $1 disk.raw b.raw".to_owned(), "several disks"),
        ("pax", "tar --format=pax -Scf $1 disk.raw".to_owned(), "pax format"),
        // It stands for 4 TiB.
        ("bomb", "head -c 1G /dev/zero | zstd -q >z; for i in $(seq 12); do cat z z >y; mv y z; done; zstd -q <z >$1".to_owned(), "does not fit in 24MiB"),
        ("vast", "qemu-img create -f qcow2 q 1T; gzip <q >$1".to_owned(), "does not fit in 24MiB"),
        ("greedy", "echo data | xz --lzma2=dict=1536MiB,mf=hc3 >$1".to_owned(), "memory limit"),
        ("onion", "gzip <disk.raw | gzip | gzip | gzip >$1".to_owned(), "more than 3 times"),
        ("cut.xz", "xz -0 <disk.raw | head -c -9 >$1".to_owned(), "cut short"),
        ("cut.tar", "tar -c disk.raw | head -c 20M >$1".to_owned(), "cut short"),
        ("cut.vmdk", cut("vmdk"), "damaged"),
        ("cut.vdi", cut("vdi"), "cut short"),
        ("cut.vhd", cut("vpc -o force_size"), "cut short"),
        ("cut.vhdx", "qemu-img convert -f raw -O vhdx disk.raw $1; truncate -s 12M $1".to_owned(), "cannot convert"),
    ];
    hostile.iter().for_each(|(name, script, _)| make(&images, name, script));
    let volumes = hostile.each_ref().map(|(name, ..)| volume(name, "24m", name));
    lab.apply(&request("hostile", &volumes.each_ref().map(String::as_str)), &[]).ok();
    for (name, _, why) in hostile {
        lab.until_phase("volume", name, "Failed");
        assert!(lab.field("volume", name, "message").contains(why), "{}", lab.get("volume", name));
    }
    lab.run(&["volume", "import", "bomb2", images.join("bomb").to_str().unwrap(), "--size", "1GiB"])
        .fails(2, "does not fit");
    lab.run(&["delete", "request", "hostile", "--yes", "--now", "--wait"]).ok();
    assert_eq!([lab.vm_files(), files(&lab.path("node1/state/cache"))].concat(), [] as [&Path; 0]);
}

#[test]
fn volumes_of_one_image_share_their_blocks_where_the_file_system_can() {
    let lab = up(&["--nodes", "1"]);
    make(&with_a_disk(&lab), "disk.xz", "xz -0 <disk.raw >$1");
    lab.fault("node1", "kill");
    lab.sh(
        "node1",
        "cd $HOSTLER_STATE_DIR; truncate -s 1G ../xfs; mkfs.xfs -q ../xfs; mkdir ../new; mount -o loop ../xfs ../new; \
         cp -a . ../new; mount --move ../new $HOSTLER_STATE_DIR",
    );
    lab.fault("node1", "heal");
    lab.realize(&request("many", &[&volume("a", "24m", "disk.xz"), &volume("b", "1g", "disk.xz")]));
    for name in ["a", "b"] {
        assert_holds_the_disk(&lab, name);
        lab.sh(
            "node1",
            &format!(
                "filefrag -v $HOSTLER_STATE_DIR/volumes/{}.*.qcow2 | grep shared",
                lab.field("volume", name, "id")
            ),
        );
    }
    lab.sh("node1", "rm $HOSTLER_STATE_DIR/cache/*");
    assert_holds_the_disk(&lab, "b");
}

#[test]
fn an_ova_becomes_a_vm_that_boots_with_its_mac() {
    let lab = up_with_installer(&["--nodes", "1"]);
    let folder = tempfile::tempdir().unwrap();
    let file = ova::pack(folder.path(), &ova::description("disk1.vmdk"), &lab.path("images/system.raw"), "");
    let import =
        |flags: &[&str]| lab.run(&[&["import", file.to_str().unwrap(), "--name", "mail"], flags].concat());
    import(&[]).fails(2, "there is no network \"VM-Network\"");
    lab.realize(&request("front", &[&vlan("front", 100, "")]));
    let printed = import(&["--network", "front"]).ok();
    let mut guest = Guest::of(&lab, "mail");
    assert_eq!(guest.sh("cat /sys/class/net/eth0/address"), ova::MAC);
    guest.sh("test -d /sys/firmware/efi -a -b /dev/sdb");
    assert!(lab.realize(&printed).contains("vm/mail unchanged"));
    import(&["--network", "front"]).ok();

    ova::pack(folder.path(), &ova::description("disk1.vmdk"), &with_a_disk(&lab).join("disk.raw"), "");
    import(&["--network", "front"]).fails(1, "never overwrites");
}
