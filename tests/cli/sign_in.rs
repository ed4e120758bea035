//! Passwords, sessions, and the console's service. web/ui/tests has what needs a browser or an OpenID provider.

use std::fs::{self, File};
use std::process::{Child, Command};

use hostler_api::{ConsoleConfig, durable};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::api::{exchange, status_with_token};
use crate::scheduler::Scheduler;
use crate::support::{BINARY, files, holds_text, until};

const PASSWORD: &str = "correct horse battery";
const ON_LOOPBACK: &str = "web.listen = \"127.0.0.1:0\"\n";

fn invitation(scheduler: &Scheduler, words: &str) -> Value {
    let link = scheduler.terminal.line(&format!("user invite {words}")).ok();
    json!({"method": "invitation", "invitation": link.trim().split_once("/invitation#").unwrap().1, "new_password": PASSWORD})
}

fn password(user: &str, password: &str) -> Value {
    json!({"method": "password", "user": user, "password": password})
}

/// The session's token, or the status of the refusal.
fn sign_in(scheduler: &Scheduler, attempt: &Value) -> Result<String, u16> {
    let (status, _, body) = exchange(scheduler, None, "POST /v1/sessions", &attempt.to_string()).unwrap();
    serde_json::from_str::<Value>(&body).unwrap()["token"].as_str().map(String::from).ok_or(status)
}

#[test]
fn a_session_outlasts_a_restart_and_ends_with_signing_out_a_new_password_or_a_revocation() {
    let mut scheduler = Scheduler::start();
    scheduler.terminal.line("user invite ann").fails(1, "--role operator");
    scheduler.terminal.line("user invite oidc:ann --role viewer").fails(2, "OpenID provider's");
    let (replaced, invited) = (invitation(&scheduler, "ann --role viewer"), invitation(&scheduler, "ann"));
    scheduler.terminal.line("user invite ann --role admin").fails(1, "another role");
    let first = sign_in(&scheduler, &invited).unwrap();
    assert_eq!([&replaced, &invited].map(|own| sign_in(&scheduler, own)), [Err(401), Err(401)]);
    let second = sign_in(&scheduler, &password(" ann ", PASSWORD)).unwrap();
    let shown =
        ["user list -o json", "events -o json"].map(|line| scheduler.terminal.line(line).ok()).concat();
    assert!(shown.contains("signed-in") && !shown.contains("argon2"), "{shown}");
    for secret in [PASSWORD, second.rsplit('.').next().unwrap()] {
        assert!(!files(scheduler.folder.path()).iter().any(|file| holds_text(file, secret)));
    }

    scheduler.restart();
    let status = |token: &str, route| status_with_token(&scheduler, token, route);
    assert_eq!(
        ["GET /v1/vms", "GET /v1/users", "DELETE /v1/session", "GET /v1/vms"]
            .map(|route| status(&first, route)),
        [200, 403, 200, 401]
    );
    let reset = invitation(&scheduler, "ann");
    assert_eq!(status(&second, "GET /v1/vms"), 200);
    let third = sign_in(&scheduler, &reset).unwrap();
    assert_eq!([&second, &third].map(|token| status(token, "GET /v1/vms")), [401, 200]);
    scheduler.terminal.line("user revoke ann").ok();
    invitation(&scheduler, "ann --role admin");
    assert_eq!(
        (status(&third, "GET /v1/vms"), sign_in(&scheduler, &password("ann", PASSWORD))),
        (401, Err(401))
    );
}

#[test]
fn guessing_is_stopped_for_a_name_and_for_an_address() {
    let scheduler = Scheduler::start();
    for name in ["ann", "bob"] {
        sign_in(&scheduler, &invitation(&scheduler, &format!("{name} --role viewer"))).unwrap();
    }
    for name in ["ann", "nobody"] {
        let guesses = [(); 6].map(|()| sign_in(&scheduler, &password(name, "a wrong password")).unwrap_err());
        assert_eq!(guesses, [401, 401, 401, 401, 401, 429], "{name}");
    }
    assert_eq!(sign_in(&scheduler, &password("ann", PASSWORD)), Err(429));
    sign_in(&scheduler, &password("bob", PASSWORD)).unwrap();
    for number in 13..20 {
        assert_eq!(sign_in(&scheduler, &password(&format!("user{number}"), PASSWORD)), Err(401));
    }
    assert_eq!(sign_in(&scheduler, &password("bob", PASSWORD)), Err(429));
}

/// `hostler web --service`, beside a scheduler.
struct Service {
    process: Child,
    address: String,
    /// The one authority that a call trusts.
    trusted: String,
}

fn console_config(scheduler: &Scheduler) -> ConsoleConfig {
    durable::read_toml(&scheduler.folder.path().join("scheduler/web.toml")).unwrap().unwrap()
}

impl Service {
    fn start(scheduler: &Scheduler) -> Self {
        let (folder, mut command) = (scheduler.folder.path(), Command::new(BINARY));
        command
            .args(["web", "--service"])
            .env("HOSTLER_SETTINGS_DIR", folder)
            .env("HOSTLER_STATE_DIR", folder);
        let process = command.stderr(File::create(folder.join("web.log")).unwrap()).spawn().unwrap();
        let mut service = Self { process, address: String::new(), trusted: scheduler.admin().ca };
        until("the console listens", || {
            let log = fs::read_to_string(folder.join("web.log")).unwrap();
            assert_eq!(service.process.try_wait().unwrap(), None, "{log}");
            let line = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            line.inspect(|(address, _)| service.address = (*address).to_owned()).is_some()
        });
        service
    }

    /// `None` if the certificate is not trusted.
    fn call(
        &self,
        scheme: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Option<(u16, HeaderMap, String)> {
        hostler_api::tls::install_default_provider();
        let (method, path) = route.split_once(' ').unwrap();
        let trusted = reqwest::Certificate::from_pem(self.trusted.as_bytes()).unwrap();
        let client = reqwest::Client::builder()
            .tls_certs_only([trusted])
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let request = client
                .build()
                .unwrap()
                .request(method.parse().unwrap(), format!("{scheme}://{}{path}", self.address));
            let request =
                headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            let response = request.body(body.to_owned()).send().await.ok()?;
            Some((response.status().as_u16(), response.headers().clone(), response.text().await.unwrap()))
        })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn the_service_serves_only_its_own_origin_and_only_with_both_parts_of_a_session() {
    let scheduler = Scheduler::with_settings(ON_LOOPBACK);
    scheduler.terminal.apply("spec: [{type: project, name: dev}]", &[]).ok();
    let service = Service::start(&scheduler);
    let (own, attempt) = (
        format!("https://{}", service.address),
        invitation(&scheduler, "tom --role operator --project dev").to_string(),
    );
    assert_eq!(
        service.call("https", "POST /session", &[("origin", "https://127.0.0.1:1")], &attempt).unwrap().0,
        403
    );
    let (_, headers, body) = service.call("https", "POST /session", &[("origin", &own)], &attempt).unwrap();
    let (cookie, flags) = headers["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(["HttpOnly", "SameSite=Strict", "Secure"].iter().all(|flag| flags.contains(flag)), "{flags}");
    let answer: Value = serde_json::from_str(&body).unwrap();
    let (cookie, proof) = (("cookie", cookie), ("x-hostler-proof", answer["proof"].as_str().unwrap()));

    // A session is the scheduler's, so it outlasts the service.
    drop(service);
    let service = Service::start(&scheduler);
    let own = format!("https://{}", service.address);
    let status = |route: &str, headers: &[(&str, &str)]| {
        service.call("https", route, headers, "{id: a, spec: []}").unwrap().0
    };
    let (origin, guessed) = (("origin", own.as_str()), ("x-hostler-proof", "0123456789abcdef"));
    let calls: [(_, &[_], _); _] = [
        ("POST /v1/plans", &[origin, cookie, proof], 200),
        ("POST /v1/plans?project=default", &[origin, cookie, proof], 403),
        ("POST /v1/plans", &[origin, cookie], 401),
        ("POST /v1/plans", &[origin, cookie, guessed], 401),
        ("POST /v1/plans", &[origin, proof], 401),
        ("POST /v1/plans", &[cookie, proof], 403),
        ("POST /v1/plans", &[("origin", &own.replace("https", "http")), cookie, proof], 403),
        (
            "POST /v1/plans",
            &[("host", "example.test"), ("origin", "https://example.test"), cookie, proof],
            403,
        ),
        ("GET /v1/leader", &[], 401),
    ];
    for (route, headers, expected) in calls {
        assert_eq!(status(route, headers), expected, "{route} with {headers:?}");
    }
    let (plain, headers, _) = service.call("http", "GET /vms?q=a", &[], "").unwrap();
    assert_eq!((plain, headers["location"].to_str().unwrap()), (303, &*format!("{own}/vms?q=a")));
    assert_eq!(status("DELETE /session", &[origin, cookie, proof]), 204);
    assert_eq!(status("GET /v1/vms", &[cookie, proof]), 401);
}

#[test]
fn the_stored_certificate_outlasts_a_restart_and_gives_no_right() {
    let mut scheduler = Scheduler::with_settings("web.url = \"https://VMs.example.test\"");
    let before = console_config(&scheduler);
    assert!(before.names.contains(&"vms.example.test".to_owned()), "{:?}", before.names);
    assert!(
        scheduler
            .terminal
            .line("user invite ann --role viewer")
            .ok()
            .starts_with("https://vms.example.test/invitation#")
    );
    scheduler.restart();
    let ConsoleConfig { servers, ca, certificate, key, .. } = console_config(&scheduler);
    assert_eq!(certificate, before.certificate);
    let as_client = hostler_api::ClientConfig { servers, ca, certificate, key };
    assert!(exchange(&scheduler, Some(&as_client), "GET /v1/vms", "").is_none());
}

#[test]
fn the_operators_own_certificate_is_served_and_is_renewed_without_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let [chain, key] = ["chain.pem", "key.pem"].map(|name| folder.path().join(name));
    let renew = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&chain, made.cert.pem()).and(fs::write(&key, made.signing_key.serialize_pem())).unwrap();
        made.cert.pem()
    };
    let first = renew();
    let scheduler =
        Scheduler::with_settings(&format!("{ON_LOOPBACK}web.certificate = {chain:?}\nweb.key = {key:?}"));
    let mut service = Service::start(&scheduler);
    assert!(service.call("https", "GET /", &[], "").is_none());
    service.trusted = first;
    assert!(service.call("https", "GET /", &[], "").unwrap().2.contains("<title>Hostler"));
    service.trusted = renew();
    until("it is renewed", || service.call("https", "GET /", &[], "").is_some());
}
