//! Images by URL, from a server inside the lab, and UEFI.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};

use hostler_api::tls::Fingerprint;

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, idle_vm, request};
use crate::support::{files, until};
use crate::up;

/// Serves the test guest on the lab's operator, in several ways. It ends when this is dropped.
pub struct Server {
    sha256: String,
    asked: Arc<Mutex<Vec<String>>>,
    _stop: mpsc::Sender<()>,
}

impl Server {
    fn start(lab: &Lab) -> Self {
        Self::of(lab, "guest.qcow2")
    }

    pub fn of(lab: &Lab, image: &str) -> Self {
        let image: Arc<[u8]> = std::fs::read(lab.path("images").join(image)).unwrap().into();
        let listener = lab.in_network_of("operator", || TcpListener::bind("198.18.0.3:80")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (stop, stopped) = mpsc::channel();
        let server = Self { sha256: Fingerprint::of(&image).to_string(), asked: Arc::default(), _stop: stop };
        let asked = server.asked.clone();
        std::thread::spawn(move || {
            while stopped.recv_timeout(std::time::Duration::from_millis(10))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                if let Ok((stream, _)) = listener.accept() {
                    let (image, asked) = (image.clone(), asked.clone());
                    std::thread::spawn(move || answer(stream, &image, &asked));
                }
            }
        });
        server
    }

    pub fn image(&self, path: &str) -> String {
        format!("{{url: 'http://operator{path}', sha256: {}}}", self.sha256)
    }
}

fn answer(mut stream: TcpStream, image: &[u8], asked: &Mutex<Vec<String>>) -> std::io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head[0].split(' ').nth(1).unwrap();
    asked.lock().unwrap().push(path.to_owned());
    if let Some(target) = path.strip_prefix("/to?").or((path == "/latest").then_some("/cloud.img")) {
        return write!(
            stream,
            "HTTP/1.1 302 Found\r\nLocation: {target}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        );
    }
    let header =
        |name: &str| head.iter().find_map(|line| line.to_lowercase().strip_prefix(name).map(str::to_owned));
    if path == "/SHA256SUMS" {
        let list = format!("{}  other.img\n{} *private.img\n", "0".repeat(64), Fingerprint::of(image));
        return write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{list}", list.len());
    }
    // The login is `me:sesame`. Each answer breaks off after two fifths of the image.
    if path == "/private.img" && header("authorization: ").is_some_and(|login| login == "basic bwu6c2vzyw1l")
    {
        let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        let (whole, rest) = (image.len(), &image[from..]);
        let range = format!("Content-Range: bytes {from}-{}/{whole}", whole - 1);
        write!(stream, "HTTP/1.1 206 Partial Content\r\n{range}\r\nContent-Length: {}\r\n\r\n", rest.len())?;
        return stream.write_all(&rest[..rest.len().min(whole / 5 * 2)]);
    }
    let status = match path {
        "/private.img" => "401 Unauthorized",
        "/absent" => "404 Not Found",
        _ => "200 OK",
    };
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", image.len())?;
    match path {
        "/cut" => stream.write_all(&image[..image.len() / 2]),
        "/tampered" => stream.write_all(&vec![7; image.len()]),
        // Too slow ever to finish: it ends when the node hangs up.
        "/slow" => image.chunks(1024).take(2000).try_for_each(|chunk| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            stream.write_all(chunk)
        }),
        _ => stream.write_all(image),
    }
}

#[test]
fn an_image_is_downloaded_once_for_all_its_volumes_and_boots() {
    let lab = up(&["--nodes", "1"]);
    let server = Server::start(&lab);
    let image = server.image("/latest");
    let parts = format!("count: 2, status: poweroff, volumes: [{{size: 64m, image: {image}}}]");
    lab.realize(&request("many", &[&idle_vm("many", "node1", &parts)]));
    lab.run(&["delete", "request", "many", "--yes", "--now", "--wait"]).ok();
    lab.realize(&request("web", &[&guest_vm("web", "node1", "", "").replace("guest.qcow2", &image)]));
    assert_eq!(Guest::of(&lab, "web").sh("cat /sys/block/vda/size"), "131072");
    assert_eq!(*server.asked.lock().unwrap(), ["/latest", "/cloud.img"]);
}

#[test]
fn a_bad_download_fails_clearly_and_leaves_nothing_and_a_slow_one_shows_progress() {
    let lab = up(&["--nodes", "1"]);
    let server = Server::start(&lab);
    let volume = |path| {
        request("v", &[&format!("{{type: volume, name: v, size: 64m, image: {}}}", server.image(path))])
    };
    let left = || [lab.vm_files(), files(&lab.path("node1/state/cache"))].concat();
    // Only the URL changes, so it stays the same disk.
    for (path, cause) in [("/absent", "404 Not Found"), ("/tampered", "its checksum is"), ("/cut", "/cut: ")]
    {
        let said = lab.apply(&volume(path), &["--wait"]).fails(1, "failed: cannot download");
        assert!(said.lines().last().unwrap().contains(cause), "{said}");
        assert!(left().is_empty(), "{said}");
    }

    lab.apply(&volume("/slow"), &[]).ok();
    until("progress shows", || lab.field("volume", "v", "message").contains("KiB of 1"));
    lab.run(&["delete", "volume", "v", "--yes", "--now", "--wait"]).ok();
    until("the draft is gone", || left().is_empty());

    lab.sh("node1", "mount -t tmpfs -o size=4m small $HOSTLER_STATE_DIR/cache");
    lab.apply(&volume("/cloud.img"), &["--wait"]).fails(1, "no room");
    assert_eq!(lab.sh("node1", "ls -A $HOSTLER_STATE_DIR/cache; umount $HOSTLER_STATE_DIR/cache"), "");
    lab.until_phase("volume", "v", "Ready");
}

#[test]
fn a_listed_checksum_is_pinned_and_a_download_logs_in_and_resumes() {
    let lab = up(&["--nodes", "1"]);
    let server = Server::start(&lab);
    let with = |list: &str, password: &str| {
        let image = format!(
            "{{url: 'http://operator/private.img', checksums: '{list}', username: me, password: {password}}}"
        );
        request("v", &[&format!("{{type: volume, name: v, size: 64m, image: {image}}}")])
    };
    let list = "http://operator/SHA256SUMS";
    lab.apply(&with("http://operator/absent", "sesame"), &[]).fails(1, "404 Not Found");
    lab.apply(&with("http://scheduler:7443/", "sesame"), &[]).fails(1, "the cluster's own hosts");
    lab.apply(&with(list, "guess"), &["--wait"]).fails(1, "check `username`");
    lab.realize(&with(list, "sesame"));
    let shown = lab.get("volume", "v");
    assert_eq!(shown["spec"]["image"]["sha256"], server.sha256);
    assert!(!shown.to_string().contains("sesame"), "{shown}");

    drop(server);
    assert!(lab.realize(&with(list, "sesame")).contains("unchanged"));
}

#[test]
fn nothing_is_downloaded_from_the_node_or_the_cluster_unless_an_admin_allows_it() {
    let lab = up(&[]);
    let server = Server::start(&lab);
    let private = lab.in_network_of("node1", || TcpListener::bind("0.0.0.0:8000")).unwrap();
    private.set_nonblocking(true).unwrap();
    let fetch = |url: &str| {
        let volume = format!(
            "{{type: volume, name: v, size: 64m, image: {{url: '{url}', sha256: {}}}}}",
            server.sha256
        );
        let applied =
            lab.apply(&format!("{{annotations: {{nodeName: node1}}, spec: [{volume}]}}"), &["--wait"]);
        drop(lab.run(&["delete", "volume", "v", "--yes", "--now", "--wait"]));
        lab.sh("node1", "rm -rf $HOSTLER_STATE_DIR/cache");
        applied
    };
    for (url, what) in [
        ("http://127.0.0.1:8000/", "the node itself"),
        ("http://0x7f000001:8000/", "the node itself"),
        ("http://localhost:8000/", "the node itself"),
        ("http://node1:8000/", "the node itself"),
        ("http://operator/to?http://127.0.0.1:8000/", "the node itself"),
        ("http://operator/to?http://node2:8000/", "the cluster's own hosts"),
        ("http://scheduler:7443/", "the cluster's own hosts"),
    ] {
        fetch(url).fails(1, what);
    }
    assert!(private.accept().is_err(), "the node has connected to itself");

    lab.set("scheduler", "downloads", "['198.18.0.12:8000']");
    until("the scheduler is back", || lab.run(&["get", "nodes"]).code == Some(0));
    fetch("http://node2:8000/").fails(1, "Connection refused");
    lab.set("scheduler", "image_sources", "['http://operator/']");
    until("the scheduler is back", || lab.run(&["get", "nodes"]).code == Some(0));
    fetch("http://198.18.0.3/cloud.img").fails(1, "none of the allowed sources");
    fetch("http://operator/to?http://198.18.0.3/cloud.img").fails(1, "none of the allowed sources");
    fetch("http://operator/latest").ok();
}

#[test]
fn a_uefi_guest_boots_and_keeps_its_variables_until_it_is_deleted() {
    let lab = up(&["--nodes", "1", "--shutdown-timeout", "3m"]);
    let with = |status| {
        request(
            "web",
            &[&guest_vm("web", "node1", "", "").replacen(
                "vcpus",
                &format!("firmware: uefi, status: {status}, vcpus"),
                1,
            )],
        )
    };
    lab.realize(&with("running"));
    assert!(Guest::of(&lab, "web").holds("test -d /sys/firmware/efi"));
    let variables =
        || lab.sh("node1", "stat -c '%i %W' $HOSTLER_STATE_DIR/volumes/*.firmware/uefi-variables.fd");
    let before = variables();
    lab.realize(&with("poweroff"));
    lab.realize(&with("running"));
    assert_eq!(variables(), before);
    lab.run(&["delete", "request", "web", "--yes", "--now", "--wait"]).ok();
    assert!(lab.vm_files().is_empty());
}
