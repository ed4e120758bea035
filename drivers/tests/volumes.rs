//! The volume driver, on real files and the real `qemu-img`.
#![cfg(test)]

use std::fs;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hostler_drivers::volume::{Account, DiskSource, ImageFolders, Pool, Survey};
use hostler_drivers::{Fault, FaultKind};
use hostler_model::assigned::{Epoch, Share, ShareDuty, Volume};
use hostler_model::kinds::{Image, ShareSource};
use hostler_model::value::{ByteSize, Creation, Id};
use nix::unistd::{getegid, geteuid};

struct Bench {
    folder: tempfile::TempDir,
    pool: Pool,
    images: ImageFolders,
}

fn run(program: &str, arguments: &[&str], file: &Path) -> String {
    let output = Command::new(program).args(arguments).arg(file).current_dir(file.parent().unwrap()).output();
    let output = output.expect("these tests need qemu-utils; scripts/test installs it");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn volume(image: Option<&str>) -> Volume {
    Volume {
        id: Id::from_random(1),
        creation: Creation(2),
        name: "data".parse().unwrap(),
        size: ByteSize::mib(64),
        image: image.map(|name| Image::Named(name.to_owned())),
        location: Default::default(),
        copy: Default::default(),
        made: false,
        erase: false,
        to_trash: false,
        filed_as: None,
        has_snapshots: false,
        task: None,
        may_be_gone: false,
    }
}

impl Bench {
    fn new() -> Self {
        Self::with_pool(|root, account| Pool::local(root.join("a pool, with: odd 'marks'"), account))
    }

    fn on_share() -> Self {
        Self::with_pool(|root, account| {
            let source = ShareSource::Path(root.display().to_string());
            let share =
                Share { id: Id::from_random(9), name: "nas".parse().unwrap(), source, duty: ShareDuty::Use };
            Pool::on_share(&share, account)
        })
    }

    fn with_pool(pool: fn(&Path, Account) -> Pool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        // Root acts as another user, as the agent does.
        let account = if geteuid().is_root() {
            Account::named("nobody").unwrap()
        } else {
            Account { uid: geteuid(), gid: getegid() }
        };
        let pool = pool(folder.path(), account);
        pool.make_folder().unwrap();
        Self {
            images: ImageFolders {
                named: vec![folder.path().join("absent"), folder.path().to_owned()],
                ..Default::default()
            },
            pool,
            folder,
        }
    }

    fn image(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn create(&self, image: &str) -> Result<(), Fault> {
        self.pool.create(&volume(Some(image)), &self.images)
    }

    fn source(&self) -> DiskSource {
        self.pool.source_of(&volume(None))
    }

    fn path(&self) -> PathBuf {
        let DiskSource::File(path) = self.source();
        path
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path().parent().unwrap()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn size(&self) -> Option<ByteSize> {
        let Survey::Found { mut disks, .. } = self.pool.survey(&[self.source()]).unwrap() else {
            panic!("no folder")
        };
        disks.remove(&self.source()).unwrap().unwrap().map(|stored| stored.size)
    }

    /// What the guest would read.
    fn contents(&self) -> Vec<u8> {
        let raw = self.image("contents.raw");
        run("qemu-img", &["convert", "-f", "qcow2", "-O", "raw", self.path().to_str().unwrap()], &raw);
        fs::read(raw).unwrap()
    }
}

#[test]
fn a_volume_is_thin_private_and_leaves_nothing_when_erased() {
    let bench = Bench::new();
    let big = Volume { size: ByteSize::gib(100), ..volume(None) };
    assert_eq!(bench.size(), None);
    bench.pool.create(&big, &bench.images).unwrap();
    let metadata = fs::metadata(bench.path()).unwrap();
    assert_eq!(
        (bench.size(), metadata.mode() & 0o777, bench.files()),
        (Some(big.size), 0o600, vec![bench.path()])
    );
    assert!(metadata.len() < 1 << 20);

    fs::write(bench.path().with_extension("crashed.part"), "draft").unwrap();
    bench.pool.erase(&big).unwrap();
    bench.pool.erase(&big).unwrap();
    assert_eq!(bench.files(), Vec::<PathBuf>::new());
}

#[test]
fn an_image_is_copied_whole_whatever_its_suffix_and_mode() {
    for (format, mode) in [("raw", 0o644), ("qcow2", 0o644), ("qcow2", 0o600)] {
        let bench = Bench::new();
        fs::write(bench.image("source"), b"boot sector".repeat(512)).unwrap();
        run("qemu-img", &["convert", "-f", "raw", "-O", format, "source"], &bench.image("-o a,b.img"));
        fs::set_permissions(bench.image("-o a,b.img"), fs::Permissions::from_mode(mode)).unwrap();
        bench.create("-o a,b.img").unwrap();
        fs::remove_file(bench.image("-o a,b.img")).unwrap();
        assert!(bench.contents().starts_with(&b"boot sector".repeat(512)));
        assert_eq!((bench.size(), bench.files().len()), (Some(ByteSize::mib(64)), 1));
    }
}

#[test]
fn creating_again_never_overwrites() {
    let bench = Bench::new();
    bench.pool.create(&volume(None), &bench.images).unwrap();
    run("qemu-io", &["-f", "qcow2", "-c", "write -P 7 0 512"], &bench.path());
    bench.pool.create(&volume(None), &bench.images).unwrap();
    assert_eq!(bench.contents()[..512], [7; 512]);
}

#[test]
fn an_image_that_refers_to_another_file_is_refused_and_leaves_nothing() {
    let bench = Bench::new();
    let make = |name: &str, arguments: &[&str]| {
        let output = Command::new("qemu-img")
            .arg("create")
            .args(arguments)
            .args([name, "1M"])
            .current_dir(bench.folder.path())
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    };
    make("secret", &["-f", "raw"]);
    make("backed", &["-f", "qcow2", "-F", "raw", "-b", "secret"]);
    make("external", &["-f", "qcow2", "-o", "data_file=secret,data_file_raw=on"]);
    make("descriptor", &["-f", "vmdk", "-o", "subformat=monolithicFlat"]);
    make("old", &["-f", "qcow"]);
    // The same reference, with the feature bit that announces it cleared.
    fs::copy(bench.image("external"), bench.image("hidden")).unwrap();
    fs::File::options().write(true).open(bench.image("hidden")).unwrap().write_all_at(&[0; 8], 72).unwrap();
    fs::write(bench.image("cut"), b"QFI\xfb\0\0\0\x03").unwrap();
    fs::File::create(bench.image("large")).unwrap().set_len(65 << 20).unwrap();
    nix::unistd::mkfifo(&bench.image("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

    for (image, cause) in [
        ("backed", "backing file"),
        ("external", "data file"),
        ("hidden", "data file"),
        ("descriptor", "VMDK"),
        ("old", "version 1"),
        ("cut", "damaged"),
        ("large", "at least 65MiB"),
        ("pipe", "not a regular file"),
        ("nothing", "not in this node's image folders"),
        ("../secret", "not a plain file name"),
    ] {
        let fault = bench.create(image).unwrap_err();
        assert!(fault.is_lasting(), "{image}: {fault}");
        assert!(fault.message.contains(cause), "{image}: {fault}");
        assert_eq!(bench.files(), Vec::<PathBuf>::new());
    }
}

#[test]
fn a_header_that_a_guest_wrote_is_only_data() {
    let bench = Bench::new();
    fs::write(bench.image("host-file"), "precious").unwrap();
    bench.pool.create(&volume(None), &bench.images).unwrap();
    // What a hostile guest would write at the start of its disk: a qcow2 whose data file is the host's.
    let (decoy, victim) = (bench.image("host-deco"), bench.image("host-file"));
    let options = format!("data_file={},data_file_raw=on,size=1M", decoy.display());
    run("qemu-img", &["create", "-f", "qcow2", "-o", &options], &bench.image("header"));
    let mut header = fs::read(bench.image("header")).unwrap();
    let at = header.windows(9).position(|name| name == b"host-deco").unwrap();
    header[at..at + 9].copy_from_slice(b"host-file");
    fs::write(bench.image("header"), &header).unwrap();
    fs::set_permissions(&victim, fs::Permissions::from_mode(0o666)).unwrap();
    run(
        "qemu-io",
        &["-f", "qcow2", "-c", &format!("write -s {} 0 65536", bench.image("header").display())],
        &bench.path(),
    );

    assert_eq!(bench.size(), Some(ByteSize::mib(64)));
    bench.pool.grow(&Volume { size: ByteSize::mib(128), ..volume(None) }).unwrap();
    assert_eq!(
        (bench.size(), fs::read_to_string(victim).unwrap().as_str()),
        (Some(ByteSize::mib(128)), "precious")
    );
    assert_eq!(bench.contents()[..65536], header[..65536]);
}

#[test]
fn an_unmounted_share_says_nothing_of_its_volumes_and_takes_none() {
    let bench = Bench::new();
    bench.pool.remove_folder().unwrap();
    assert!(matches!(bench.pool.survey(&[bench.source()]), Ok(Survey::NoFolder { .. })));
    assert!(bench.pool.create(&volume(None), &bench.images).is_err());
    assert!(!bench.path().parent().unwrap().exists());
    assert!(bench.pool.erase(&volume(None)).is_err());
}

#[test]
fn a_volume_that_a_qemu_has_open_is_not_erased() {
    let bench = Bench::new();
    bench.pool.create(&volume(None), &bench.images).unwrap();
    let mut holder = Command::new("qemu-io")
        .args(["-f", "qcow2"])
        .arg(bench.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // Its prompt comes once the file is open.
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert!(bench.pool.erase(&volume(None)).unwrap_err().message.contains("still has it open"));
    assert_eq!(
        bench.pool.grow(&Volume { size: ByteSize::mib(128), ..volume(None) }).unwrap_err().kind,
        FaultKind::Locked
    );
    holder.wait().unwrap();
    bench.pool.erase(&volume(None)).unwrap();
}

#[test]
fn the_highest_claim_wins_and_goes_with_its_volume() {
    let (bench, disk) = (Bench::on_share(), volume(None));
    let claim = |epoch| bench.pool.claim(&disk, Epoch(epoch)).is_ok();
    assert!(!claim(1));
    assert!(bench.files().is_empty());
    bench.pool.create(&disk, &bench.images).unwrap();
    assert_eq!([9, 9, 10, 9, 2, 10].map(claim), [true, true, true, false, false, true]);
    assert_eq!(fs::read_dir(bench.path().with_extension("claims")).unwrap().count(), 1);
    // Another copy is another file.
    bench.pool.erase(&Volume { copy: Epoch(7), ..disk.clone() }).unwrap();
    assert_eq!(bench.files().len(), 2);
    bench.pool.erase(&disk).unwrap();
    assert!(bench.files().is_empty());
}

/// Each script makes `disk` out of `raw`, which holds 1 MiB of data and 31 bytes.
const LAYOUTS: [&str; 7] = [
    "qemu-img create -f qcow2 disk 64M",
    "qemu-img convert -O qcow2 raw disk",
    "qemu-img convert -O qcow2 -o compat=0.10,cluster_size=4k raw disk",
    "qemu-img convert -O qcow2 -o refcount_bits=1,cluster_size=512 raw disk",
    "qemu-img convert -O qcow2 -c raw disk",
    "qemu-img convert -O qcow2 raw disk; qemu-img snapshot -c a disk",
    "qemu-img convert -O qcow2 raw disk; qemu-img snapshot -c a disk; qemu-io -c 'write 0 1k' disk; qemu-img snapshot -c b disk; qemu-img snapshot -a a disk",
];

#[test]
fn a_qcow2_is_whole_in_any_layout_and_damaged_wherever_a_cut_loses_data() {
    for layout in LAYOUTS {
        let bench = Bench::new();
        let script =
            format!("head -c 768k /dev/urandom | base64 | head -c 1048607 >raw; {layout}; chmod 666 disk");
        run("sh", &["-ec", &script], &bench.image("disk"));
        bench.create("disk").unwrap_or_else(|fault| panic!("{layout}: {fault}"));
        let whole = fs::read(bench.image("disk")).unwrap();
        let is_cut_short = |length: usize| {
            fs::write(bench.path(), &whole[..length]).unwrap();
            let Survey::Found { disks, .. } = bench.pool.survey(&[bench.source()]).unwrap() else {
                panic!("no folder")
            };
            disks[&bench.source()].clone().unwrap().unwrap().is_cut_short
        };
        assert!(!is_cut_short(whole.len()), "{layout}");
        let last_data = whole.iter().rposition(|byte| *byte != 0).unwrap();
        for length in [4096, whole.len() / 2, last_data.saturating_sub(600)] {
            assert!(is_cut_short(length), "{layout}, cut at {length}");
            fs::write(bench.image("disk"), &whole[..length]).unwrap();
            let fault = bench.create("disk").unwrap_err();
            assert!(fault.is_lasting(), "{layout}, cut at {length}: {fault}");
            assert!(fault.message.contains("damaged"), "{layout}, cut at {length}: {fault}");
        }
    }
}
