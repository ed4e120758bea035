//! Who gets anything from the server of `hostler web`. The pages have tests of their own, in web/ui/tests.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Stdio};

use crate::scheduler::Scheduler;
use crate::support::Terminal;

struct Console {
    process: Child,
    links: Lines<BufReader<ChildStdout>>,
    address: String,
}

/// The two headers of a session.
struct Session {
    cookie: String,
    proof: String,
}

impl Console {
    /// Also returns the secret of its first link.
    fn start(user: &Terminal) -> (Self, String) {
        let mut command = user.command(&["web", "--port", "0", "--no-open"]);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut links = BufReader::new(process.stdout.take().unwrap()).lines();
        let link = links.next().unwrap().unwrap();
        let (address, secret) = link.strip_prefix("http://").unwrap().split_once("/sign-in#").unwrap();
        (Self { process, links, address: address.to_owned() }, secret.to_owned())
    }

    /// Sends these headers, after the console's own `Host` if they have none.
    fn send(&self, line: &str, headers: &[&str], body: &str) -> TcpStream {
        let host = headers
            .iter()
            .all(|header| !header.starts_with("Host"))
            .then(|| format!("Host: {}\r\n", self.address));
        let headers: String =
            host.into_iter().chain(headers.iter().map(|header| format!("{header}\r\n"))).collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(
            stream,
            "{line} HTTP/1.1\r\n{headers}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        stream
    }

    fn status(&self, line: &str, headers: &[&str], body: &str) -> u16 {
        BufReader::new(self.send(line, headers, body)).lines().next().unwrap().unwrap()[9..12]
            .parse()
            .unwrap()
    }

    fn answer(&self, line: &str, headers: &[&str], body: &str) -> String {
        let mut text = String::new();
        self.send(line, &[headers, &["Connection: close"]].concat(), body).read_to_string(&mut text).unwrap();
        text
    }

    fn origin(&self) -> String {
        format!("Origin: http://{}", self.address)
    }

    fn sign_in(&self, link: &str) -> Option<Session> {
        let answer = self.answer("POST /session", &[&self.origin()], &format!(r#"{{"link": "{link}"}}"#));
        let (cookie, flags) =
            answer.lines().find_map(|line| line.strip_prefix("set-cookie: "))?.split_once(';')?;
        assert!(flags.contains("HttpOnly") && flags.contains("SameSite=Strict"), "{flags}");
        let proof = answer.split_once(r#""proof":""#)?.1.split('"').next()?;
        Some(Session { cookie: format!("Cookie: {cookie}"), proof: proof.to_owned() })
    }
}

impl Session {
    fn proof_header(&self) -> String {
        format!("X-Hostler-Proof: {}", self.proof)
    }

    fn socket_headers(&self) -> String {
        format!(
            "{}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: hostler, proof.{}",
            self.cookie, self.proof
        )
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn a_link_signs_in_once_and_a_call_needs_the_cookie_and_the_proof_of_one_session() {
    let scheduler = Scheduler::start();
    let (mut console, link) = Console::start(&scheduler.terminal);
    assert!(console.sign_in("").is_none());
    let first = console.sign_in(&link).unwrap();
    assert!(console.sign_in(&link).is_none());
    writeln!(console.process.stdin.as_mut().unwrap()).unwrap();
    let next = console.links.next().unwrap().unwrap();
    let second = console.sign_in(next.split_once('#').unwrap().1).unwrap();

    let (proof, other_proof) = (first.proof_header(), second.proof_header());
    let calls: [&[&str]; 5] =
        [&[&first.cookie, &proof], &[], &[&first.cookie], &[&proof], &[&first.cookie, &other_proof]];
    assert_eq!(calls.map(|headers| console.status("GET /v1/vms", headers, "")), [200, 401, 401, 401, 401]);

    let mut watch =
        BufReader::new(console.send("GET /streams/watch", &[&first.socket_headers(), &console.origin()], ""));
    assert!(watch.by_ref().lines().next().unwrap().unwrap().contains("101"));
    assert_eq!(console.status("DELETE /session", &[&first.cookie, &proof, &console.origin()], ""), 204);
    assert_eq!(console.status("GET /v1/vms", calls[0], ""), 401);
    // This returns only because signing out has ended the watch.
    watch.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn another_origin_or_host_gets_nothing_even_with_a_session() {
    let scheduler = Scheduler::start();
    let (console, link) = Console::start(&scheduler.terminal);
    let body = format!(r#"{{"link": "{link}"}}"#);
    assert_eq!(console.status("POST /session", &["Origin: http://127.0.0.1:1"], &body), 403);
    let session = console.sign_in(&link).unwrap();
    let port = console.address.split_once(':').unwrap().1;
    let rebound = format!("Host: example.test:{port}\r\nOrigin: http://example.test:{port}");
    for (from, is_served) in [
        (console.origin().as_str(), true),
        ("Origin: http://127.0.0.1:1", false),
        ("Origin: null", false),
        ("X-No-Origin: 1", false),
        (&rebound, false),
    ] {
        let call = console.status(
            "POST /v1/plans",
            &[from, &session.cookie, &session.proof_header()],
            "{id: a, spec: []}",
        );
        let socket = console.status("GET /streams/watch", &[from, &session.socket_headers()], "");
        assert_eq!([call, socket], if is_served { [200, 101] } else { [403; 2] }, "{from}");
    }
    assert_eq!(console.status("GET /", &[&rebound], ""), 403);
    let page = console.answer("GET /vms/any", &[], "");
    assert!(
        page.contains("<title>Hostler") && page.contains("default-src 'none'; script-src 'self';"),
        "{page}"
    );
    assert_eq!(console.status("GET /assets/../../Cargo.toml", &[], ""), 404);
}

#[test]
fn the_console_has_just_the_rights_of_its_user() {
    let scheduler = Scheduler::start();
    scheduler.terminal.apply("spec: [{type: project, name: dev}]", &[]).ok();
    let (console, link) = Console::start(&scheduler.user_of("dev", "viewer"));
    let session = console.sign_in(&link).unwrap();
    let status =
        |line| console.status(line, &[&session.cookie, &session.proof_header(), &console.origin()], "");
    assert_eq!(["GET /v1/vms", "GET /v1/vms?project=default", "POST /v1/plans"].map(status), [200, 403, 403]);
    scheduler.terminal.line("user revoke dev-viewer").ok();
    assert_eq!(status("GET /v1/vms"), 401);
}
