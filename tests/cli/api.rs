//! The REST API as other programs meet it: pages, refusals, limits and its document.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use hostler_api::ClientConfig;
use hostler_api::tls::{self, Fingerprint};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;

use crate::host::NodeFolder;
use crate::scheduler::Scheduler;
use crate::support::run;

/// Makes one call with any certificate or none. `None` if the handshake is refused.
fn send<T>(
    scheduler: &Scheduler,
    who: Option<&ClientConfig>,
    route: &str,
    build: impl FnOnce(RequestBuilder) -> RequestBuilder,
    read: impl AsyncFnOnce(Response) -> T,
) -> Option<T> {
    let admin = scheduler.admin();
    let own = who.map(|who| (who.certificate.as_str(), &who.key));
    let tls = tls::client_config(Fingerprint::of_certificate(&admin.ca).unwrap(), own).unwrap();
    let (method, path) = route.split_once(' ').unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
        let request =
            client.request(method.parse::<Method>().unwrap(), format!("https://{}{path}", admin.servers[0]));
        Some(read(build(request).send().await.ok()?).await)
    })
}

pub fn exchange(
    scheduler: &Scheduler,
    who: Option<&ClientConfig>,
    route: &str,
    body: &str,
) -> Option<(u16, HeaderMap, String)> {
    let read = async |response: Response| {
        (response.status().as_u16(), response.headers().clone(), response.text().await.unwrap())
    };
    send(scheduler, who, route, |request| request.body(body.to_owned()), read)
}

/// It does not read the answer, which may have no end.
pub fn status(scheduler: &Scheduler, who: Option<&ClientConfig>, route: &str, body: &str) -> u16 {
    send(
        scheduler,
        who,
        route,
        |request| request.body(body.to_owned()),
        async |response| response.status().as_u16(),
    )
    .unwrap()
}

/// A call as curl makes it, with no certificate.
pub fn status_with_token(scheduler: &Scheduler, token: &str, route: &str) -> u16 {
    send(
        scheduler,
        None,
        route,
        |request| request.bearer_auth(token),
        async |response| response.status().as_u16(),
    )
    .unwrap()
}

pub fn call(
    scheduler: &Scheduler,
    who: Option<&ClientConfig>,
    route: &str,
    body: &str,
) -> Option<(u16, Value)> {
    exchange(scheduler, who, route, body)
        .map(|(status, _, text)| (status, serde_json::from_str(&text).unwrap_or_default()))
}

#[test]
fn a_list_comes_in_pages_that_keep_its_selector_and_the_client_reads_them_all() {
    let scheduler = Scheduler::start();
    let vms = |name: &str, count| {
        format!(
            "{{id: {name}, spec: [{{type: vm, name: '{name} & 名', count: {count}, vcpus: 1, memory: 1g, labels: {{a: {name}}}}}]}}"
        )
    };
    scheduler.terminal.apply(&format!("[{}, {}]", vms("few", 11), vms("many", 5_000)), &[]).ok();
    let (mut next, mut pages) = (Some("/v1/vms?selector=a%3Dfew&limit=4".to_owned()), Vec::new());
    while let Some(path) = next {
        let (_, headers, text) =
            exchange(&scheduler, Some(&scheduler.admin()), &format!("GET {path}"), "").unwrap();
        next = headers
            .get("link")
            .map(|link| link.to_str().unwrap()[1..].trim_end_matches(">; rel=\"next\"").to_owned());
        let views: Vec<Value> = serde_json::from_str(&text).unwrap();
        pages.push(
            views
                .iter()
                .map(|view| view["name"].as_str().unwrap().trim_start_matches("few & 名-"))
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    assert_eq!(pages, ["1 2 3 4", "5 6 7 8", "9 10 11"]);
    assert_eq!(
        call(&scheduler, Some(&scheduler.admin()), "GET /v1/vms", "").unwrap().1.as_array().unwrap().len(),
        500
    );
    assert_eq!(scheduler.terminal.list("vms").len(), 5_011);
}

#[test]
fn every_refusal_is_a_problem_document() {
    let scheduler = Scheduler::start();
    for (route, status) in [
        ("GET /nowhere", 404),
        ("PUT /v1/vms", 405),
        ("GET /v1/vms/%ff", 422),
        ("GET /v1/vms?limit=0", 422),
        ("POST /v1/tokens", 422),
    ] {
        let (found, headers, text) = exchange(&scheduler, Some(&scheduler.admin()), route, "[").unwrap();
        let problem: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(
            (found, &problem["status"], headers["content-type"].to_str().unwrap()),
            (status, &status.into(), "application/problem+json"),
            "{route}"
        );
        assert!(
            ["type", "title", "code", "detail"].iter().all(|field| problem[field].is_string()),
            "{problem}"
        );
    }
}

#[test]
fn an_address_that_keeps_guessing_tokens_has_to_pause() {
    let scheduler = Scheduler::start();
    let good = scheduler.token(&[]);
    let wrong =
        good.replace(good.parse::<hostler_api::JoinToken>().unwrap().secret.expose(), &"0".repeat(32));
    let host = NodeFolder::new();
    (0..20).for_each(|_| drop(host.join(&wrong, "hv1", &[]).fails(1, "wrong or has been revoked")));
    host.join(&good, "hv1", &[]).fails(1, "too many wrong tokens");
    let (status, headers, _) = exchange(&scheduler, None, "POST /v1/join", "").unwrap();
    assert_eq!((status, headers["retry-after"].to_str().unwrap()), (429, "60"));
    scheduler.terminal.run(&["get", "nodes"]).ok();
}

#[test]
fn slow_abandoned_and_greedy_clients_hold_up_nobody_else() {
    let scheduler = Scheduler::with_settings("max_connections = 40");
    scheduler.terminal.apply("spec: [{type: vm, name: a, count: 5000, vcpus: 1, memory: 1g}]", &[]).ok();
    let (greedy, address) = (scheduler.user("operator"), scheduler.admin().servers[0].to_string());
    let config = ClientConfig::load(&greedy.config).unwrap().unwrap();
    let tls = std::sync::Arc::new(
        tls::client_config(
            Fingerprint::of_certificate(&config.ca).unwrap(),
            Some((&config.certificate, &config.key)),
        )
        .unwrap(),
    );
    let open = |said: &str| {
        let session =
            tokio_rustls::rustls::ClientConnection::new(tls.clone(), tls::SERVER_NAME.try_into().unwrap())
                .unwrap();
        let mut stream =
            tokio_rustls::rustls::StreamOwned::new(session, TcpStream::connect(&address).unwrap());
        // An answer shows that the connection has been let in.
        stream
            .write_all(format!("GET /healthz HTTP/1.1\r\n\r\n{said}").as_bytes())
            .and_then(|()| stream.read_exact(&mut [0]))
            .ok()
            .map(|()| stream)
    };
    // Half a header, half a body, and large answers that are never read.
    let stalls = [
        "GET /v1/vm",
        "POST /v1/requests HTTP/1.1\r\ncontent-length: 99\r\n\r\n{",
        &"GET /v1/vms?limit=5000 HTTP/1.1\r\n\r\n".repeat(9),
    ];
    let held: Vec<_> = stalls.iter().cycle().take(20).map_while(|said| open(said)).collect();
    let silent: Vec<_> = (0..5).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert_eq!(held.len(), 10);
    scheduler.terminal.apply("spec: [{type: volume, name: b, size: 1g}]", &[]).ok();
    drop((held, silent));
    crate::support::until("its connections are free again", || {
        greedy.run(&["get", "volume", "b"]).code == Some(0)
    });
}

/// The routes whose body is a request file, which has tens of thousands of boundary cases.
const WITH_A_FILE: &str = "^POST./v1/(requests|plans|losses)$";

#[test]
fn schemathesis_finds_no_server_error_and_no_answer_outside_the_document() {
    schemathesis(&["--phases", "coverage", "--exclude-name-regex", WITH_A_FILE]);
    schemathesis(&["--phases", "fuzzing"]);
}

#[test]
#[ignore = "it takes over ten minutes; scripts/test --full runs it"]
fn schemathesis_finds_none_at_the_boundaries_of_a_request_file() {
    schemathesis(&["--phases", "coverage", "--include-name-regex", WITH_A_FILE]);
}

#[test]
fn a_connection_outlasts_a_refusal_that_came_before_its_body() {
    let scheduler = Scheduler::start();
    let admin = scheduler.admin();
    let tls = tls::client_config(
        Fingerprint::of_certificate(&admin.ca).unwrap(),
        Some((&admin.certificate, &admin.key)),
    );
    let client = tokio_rustls::rustls::ClientConnection::new(
        tls.unwrap().into(),
        tls::SERVER_NAME.try_into().unwrap(),
    );
    let mut stream = tokio_rustls::rustls::StreamOwned::new(
        client.unwrap(),
        TcpStream::connect(admin.servers[0].to_string()).unwrap(),
    );
    let body = " ".repeat(1 << 20);
    write!(
        stream,
        "POST /v1/drains?project=none HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    write!(stream, "GET /v1/vms HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
    let mut answers = String::new();
    stream.read_to_string(&mut answers).unwrap();
    assert!(answers.starts_with("HTTP/1.1 404") && answers.contains("HTTP/1.1 200"), "{answers}");
}

fn schemathesis(choices: &[&str]) {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/../python-tools/bin/schemathesis");
    assert!(
        std::path::Path::new(program).exists(),
        "schemathesis is not installed; run this with scripts/test"
    );
    let scheduler = Scheduler::start();
    NodeFolder::joined(&scheduler, "0");
    scheduler.terminal.apply("spec: [{type: vm, name: '0', vcpus: 1, memory: 1g, volumes: [{size: 1g}]}, {type: volume, name: '0', size: 1g}]", &[]).ok();
    let (folder, admin) = (scheduler.folder.path(), scheduler.admin());
    let document = scheduler.terminal.run(&["openapi"]).ok();
    for (file, text) in [
        ("ca.crt", admin.ca.as_str()),
        ("client.crt", &admin.certificate),
        ("client.key", admin.key.expose()),
        ("api.json", &document),
    ] {
        std::fs::write(folder.join(file), text).unwrap();
    }
    let mut command = Command::new(program);
    command
        .args(["run", "api.json", "--url", &format!("https://{}", admin.servers[0])])
        .current_dir(folder)
        .env("NO_PROXY", "*");
    // The answer of a watch has no end.
    command.args(["--exclude-path", "/v1/watch"]);
    let options = "--tls-verify ca.crt --request-cert client.crt --request-cert-key client.key --seed 1 --max-examples 10 \
        --checks not_a_server_error,response_schema_conformance,content_type_conformance --request-timeout 60 --suppress-health-check all";
    let said = run(command.args(options.split_whitespace()).args(choices), b"").ok();
    assert!(said.contains("passed"), "{said}");
}
