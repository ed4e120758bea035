//! `run`, against servers on loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::scheduler::Scheduler;
use crate::support::{BINARY, Ran, run, until};
use crate::web::{Web, reply};

const HOSTILE: &str = "a\"b'c <d>&e ]]> ${{ params.token }} $(touch owned) `touch owned`; /../?x=1#y 名";

/// A folder with a runbook, which is run from elsewhere.
struct Desk {
    folder: tempfile::TempDir,
}

impl Desk {
    fn new(api: &str, rest: &str) -> Self {
        let desk = Self { folder: tempfile::tempdir().unwrap() };
        desk.rewrite(api, rest);
        desk
    }

    /// `rest` begins on line 3.
    fn rewrite(&self, api: &str, rest: &str) {
        let params = format!(
            "params: {{api: '{api}', token: {{secret: true, default: hunter2 & co}}, n: 3, any: {{default: null}}}}"
        );
        fs::write(self.path("book.yaml"), format!("{params}\nsteps:\n{rest}")).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("run").arg(self.path("book.yaml")).args(flags).env_remove("HOSTLER_CONFIG");
        command.env("XDG_CONFIG_HOME", self.folder.path()).env("HOSTLER_STATE_DIR", self.folder.path());
        command
    }

    fn run(&self, flags: &[&str]) -> Ran {
        run(&mut self.command(flags), b"")
    }

    fn outputs(&self) -> Value {
        serde_json::from_str(&self.run(&["-o", "json"]).ok()).unwrap()
    }
}

fn serving(body: &'static str) -> Web {
    Web::start(move |_, _| Some(reply(200, "Location: /jobs/7\r\nVia: a\r\nVia: b\r\n", body)))
}

#[test]
fn a_value_keeps_its_type_and_is_only_data_wherever_it_lands() {
    let web = Web::start(|_, _| {
        Some(reply(
            200,
            "Location: /jobs/7?x=1\r\n",
            &json!({"text": HOSTILE, "list": [1, true, null]}).to_string(),
        ))
    });
    let desk = Desk::new(
        &format!("{}/", web.url),
        r#"
- {id: a, http: "${{ params.api }}/a", capture: {text: {json: $.text}, list: {json: $.list}, next: {header: location}}}
- http: {url: "${{ params.api }}/b/${{ a.text }}?k=v", query: {q: "${{ a.text }}", n: [1.10, 2], none: "${{ params.any }}"}, headers: {X-A: "${{ a.text }}"}}
- http: {url: "${{ params.api }}${{ a.next }}", json: {t: "<${{ a.text }}>", l: "${{ a.list }}", n: "${{ params.n }}", s: "3", f: 1.5, no: no, "$${{ k }}": ~}}
- http: {method: put, url: "${{ params.api }}", xml: "<a b='${{ a.text }}'>${{ a.text }}<c><![CDATA[${{ a.text }}]]></c></a>"}
- http: {method: PATCH, url: "${{ params.api }}", form: {f: "${{ a.text }}"}}
- http: {method: PURGE, url: "${{ params.api }}", text: "${{ a.text }}", headers: {content-type: text/x-own}}
- id: b
  run: [sh, -c, 'printf "%s|%s|" "$1" "$V"; cat', sh, "${{ a.text }}"]
  env: {V: "${{ a.text }}"}
  stdin: ${{ a.text }}
  capture: {said: stdout}
- file: {path: sub/out, content: "${{ b.said }}"}
outputs: {list: "${{ a.list }}", said: "${{ b.said }}"}
"#,
    );
    let said = [HOSTILE; 3].join("|");
    assert_eq!(desk.outputs(), json!({"list": [1, true, null], "said": said}));
    assert_eq!(fs::read_to_string(desk.path("sub/out")).unwrap(), said);
    assert_eq!(fs::metadata(desk.path("sub/out")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!desk.path("owned").exists());

    let calls = web.calls();
    let encoded = percent_encoding::utf8_percent_encode(HOSTILE, percent_encoding::NON_ALPHANUMERIC)
        .to_string()
        .replace("%2E", ".");
    assert_eq!(
        web.lines(),
        [
            "GET /a",
            &format!("GET /b/{encoded}?k=v&q={encoded}&n=1.10&n=2"),
            "POST /jobs/7?x=1",
            "PUT /",
            "PATCH /",
            "PURGE /"
        ]
    );
    assert!(calls[1].headers.contains(&format!("x-a: {HOSTILE}")));
    assert_eq!(
        serde_json::from_str::<Value>(&calls[2].body).unwrap(),
        json!({"t": format!("<{HOSTILE}>"), "l": [1, true, null], "n": 3, "s": "3", "f": 1.5, "no": "no", "${{ k }}": null})
    );
    let xml = roxmltree::Document::parse(&calls[3].body).unwrap();
    let root = xml.root_element();
    assert_eq!([root.attribute("b"), root.text(), root.last_child().unwrap().text()], [Some(HOSTILE); 3]);
    assert_eq!((calls[4].body.as_str(), calls[5].body.as_str()), (format!("f={encoded}").as_str(), HOSTILE));
    let types: Vec<_> = calls
        .iter()
        .flat_map(|call| &call.headers)
        .filter_map(|header| header.strip_prefix("content-type: "))
        .collect();
    assert_eq!(
        types,
        ["application/json", "application/xml", "application/x-www-form-urlencoded", "text/x-own"]
    );
}

#[test]
fn a_value_that_cannot_be_escaped_fails_its_step_and_sends_nothing() {
    for (value, step, cause) in [
        (
            r#""x\r\nEvil: 1""#,
            r#"http: {url: "${{ params.api }}", headers: {A: "${{ a.v }}"}}"#,
            "line break",
        ),
        (r#""..""#, r#"http: "${{ params.api }}/keys/${{ a.v }}""#, "another path"),
        (r#""@127.0.0.1:1""#, r#"http: "${{ params.api }}${{ a.v }}""#, "host's name"),
        (r#""\u0001""#, r#"http: {url: "${{ params.api }}", xml: "<a>${{ a.v }}</a>"}"#, "well-formed"),
        (r#""../x""#, r#"file: {path: "${{ a.v }}.pem", content: x}"#, "another folder"),
        ("null", r#"run: [echo, "${{ a.v }}"]"#, "it is null"),
        ("[1]", r#"run: [echo, "${{ a.v[1] }}"]"#, "has no item 1"),
    ] {
        let web = serving(value);
        let desk = Desk::new(
            &web.url,
            &format!(
                "- {{id: a, http: '${{{{ params.api }}}}', capture: {{v: {{json: $}}}}}}\n- {{id: b, {step}}}"
            ),
        );
        assert!(desk.run(&[]).fails(1, cause).contains("step b failed"));
        assert_eq!(web.calls().len(), 1);
    }
}

#[test]
fn a_capture_finds_exactly_one_value_or_says_why_not() {
    const JSON: &str = r#"{"keys": [{"name": "a", "id": 1}, {"name": "it's", "id": 2}]}"#;
    const XML: &str = r#"<?xml version="1.0"?><r xmlns="urn:d" xmlns:o="urn:o"><z id="1"><n>a</n></z><z id="2" o:k="v"><n>b <i>&amp; c</i></n></z></r>"#;
    const ENTITY: &str = r#"<!DOCTYPE r [<!ENTITY x SYSTEM "book.yaml">]><r>&x;</r>"#;
    let cases: [(_, _, Result<Value, &str>); 19] = [
        (JSON, "{json: '$.keys[0].id'}", Ok(json!(1))),
        (JSON, r#"{json: "$.keys[?@.name == '${{ params.any }}'].id"}"#, Ok(json!(2))),
        (JSON, "{json: $..id, all: true}", Ok(json!([1, 2]))),
        (JSON, "{json: $..id}", Err("has 2 matches")),
        (JSON, "{json: $.none}", Err("matches nothing")),
        (JSON, "{xml: /r}", Err("not XML")),
        (JSON, r#"{regex: '"name": "(\w)"'}"#, Ok(json!("a"))),
        (JSON, r"{regex: '\d'}", Err("has 2 matches")),
        (JSON, "{header: LOCATION}", Ok(json!("/jobs/7"))),
        (JSON, "{header: via}", Err("has 2 matches")),
        (JSON, "{status: true}", Ok(json!(200))),
        (JSON, "{status}", Ok(json!(200))),
        (XML, "{xml: '//d:z[@id=2]/d:n', namespaces: {d: 'urn:d'}}", Ok(json!("b & c"))),
        (XML, r#"{xml: "//*[local-name()='z'][*='a']/@id"}"#, Ok(json!("1"))),
        (XML, "{xml: '//@o:k'}", Ok(json!("v"))),
        (XML, "{xml: 'count(//@id)'}", Ok(json!(2))),
        (XML, "{xml: //z}", Err("needs a prefix")),
        (XML, "{json: $}", Err("not JSON")),
        (ENTITY, "{xml: /r}", Err("declares entities")),
    ];
    for (body, capture, expected) in cases {
        let desk = Desk::new(
            &serving(body).url,
            &format!(
                "- {{id: a, http: '${{{{ params.api }}}}', capture: {{v: {capture}}}}}\noutputs: {{v: '${{{{ a.v }}}}'}}"
            ),
        );
        let ran = desk.run(&["-o", "json", "--set", "any=it's"]);
        match expected {
            Ok(value) => {
                assert_eq!(serde_json::from_str::<Value>(&ran.ok()).unwrap()["v"], value, "{capture}")
            }
            Err(cause) => assert!(ran.fails(1, cause).contains(body), "{capture}"),
        }
    }
}

#[test]
fn a_fault_in_the_runbook_is_refused_with_its_line_before_any_step_runs() {
    let web = serving("{}");
    let first = "- {id: first, http: '${{ params.api }}', capture: {code: status}}\n- {id: infra, apply: {file: vm.yaml, set: {key: '${{ first.code }}'}}}";
    for (step, cause) in [
        ("run: [echo, '${{ last.x }}']", "runs after this"),
        ("id: me, run: [echo, '${{ me.x }}']", "this very step"),
        ("run: [echo, '${{ frist.code }}']", "did you mean `first`"),
        ("run: [echo, '${{ first.cod }}']", "did you mean `code`"),
        ("run: [echo, '${{ params.ap }}']", "did you mean `api`"),
        ("run: [echo, '${{ params.api']", "never closed"),
        ("run: [echo, '${{ 1 + 1 }}']", "not a reference"),
        ("run: [echo, '${{ infra.vm.web }}']", "did you mean `vms`"),
        ("run: [echo, '${{ infra.vms.web-3 }}']", "has no vm `web-3`"),
        ("run: [echo, '${{ infra.vms.web-1.adresses }}']", "did you mean `addresses`"),
        ("run: [echo, '${{ infra.vms.web-1.addresses[0] }}']", "has no NIC"),
        ("run: [bash, -ec, 'echo ${{ first.code }}']", "as code"),
        ("run: [bash, -o, errexit, --norc, -c, 'echo ${{ first.code }}']", "as code"),
        ("run: [timeout, 5, bash, -s, a], stdin: '${{ first.code }}'", "as code"),
        ("run: [echo, '${{ first.code.a }}']", "is a single value"),
        ("run: [echo, '${{ params.any }}']", "it is null"),
        ("run: [echo, '${{ infra.inventory.hosts }}']", "has no `hosts`"),
        ("http: 'htp://a/${{ first.code }}'", "not a URL"),
        ("id: a, once: true, run: [date], capture: {a: stdout}, until: {a: b}", "a step of its own"),
        ("run: [sh], stdin: '${{ first.code }}'", "as code"),
        ("run: ['${{ first.code }}']", "cannot name a program"),
        ("run: echo hello", "write a list"),
        ("id: first, run: [date]", "has the id `first` too"),
        ("run: [date], once: true", "give it one"),
        ("run: [date], captur: {}", "did you mean `capture`"),
        ("htp: x", "did you mean `http`"),
        ("run: [date], http: x", "has a `run` already"),
        ("run: [date], retry: {every: 5}", "with a unit"),
        ("run: [date], retry: {until: {a: b}}", "captures no `a`"),
        ("run: [date], capture: {a: {json: 'a.b'}}", "not a JSONPath"),
        ("run: [date], capture: {a: {xml: '//a['}}", "not an XPath"),
        ("run: [date], capture: {a: {regex: '('}}", "not a regular expression"),
        ("http: 'ftp://127.0.0.1'", "not a URL"),
        ("http: {url: '${{ params.api }}', json: {}, text: a}", "keep one"),
        ("http: {url: '${{ params.api }}', xml: '<${{ first.code }}/>'}", "well-formed"),
        ("file: {path: a, content: b, mode: 999}", "in octal"),
        ("apply: none.yaml", "cannot read"),
        ("apply: {file: vm.yaml, set: {key: a, kye: b}}", "did you mean `key`"),
    ] {
        let desk = Desk::new(&web.url, &format!("{first}\n- {{{step}}}\n- {{id: last, run: [date]}}"));
        let vm = "{type: vm, name: web, count: 2, vcpus: 1, memory: 1g, cloud_init: {ssh_authorized_keys: '${{ params.key }}'}}";
        fs::write(desk.path("vm.yaml"), format!("{{params: {{key: {{}}}}, spec: [{vm}]}}")).unwrap();
        for flags in [&[][..], &["--check"]] {
            assert!(desk.run(flags).fails(2, cause).contains("book.yaml:5:"), "{step}");
        }
    }
    assert_eq!(web.lines(), Vec::<String>::new());
}

#[test]
fn a_call_is_made_once_and_fails_by_its_status_its_time_or_its_size() {
    let web = Web::start(|call, _| match call.line.as_str() {
        "GET /busy" => Some(reply(503, "Retry-After: 0\r\n", "try later")),
        "GET /moved" => Some(reply(302, "Location: /busy\r\n", "")),
        "GET /huge" => Some(reply(200, "", &"x".repeat((16 << 20) + 1))),
        _ => None,
    });
    let call = |path: &str, more: &str| {
        Desk::new(
            &web.url,
            &format!(
                "- {{id: a, http: {{url: '${{{{ params.api }}}}/{path}', {more}}}}}\n- run: [touch, later]"
            ),
        )
    };
    let desk = call("busy", "");
    let said = desk.run(&[]).fails(1, "step a failed");
    assert!(said.contains("503"), "{said}");
    assert!(said.contains("| try later"), "{said}");
    assert!(said.contains("book.yaml:3:"), "{said}");
    assert!(!desk.path("later").exists(), "{said}");
    call("busy", "expect: [200, 5xx]").run(&[]).ok();
    call("moved", "").run(&[]).fails(1, "redirects are not followed");
    call("huge", "").run(&[]).fails(1, "16 MiB");
    call("silent", "timeout: 200ms").run(&[]).fails(1, "timed out");
    until("the last call is seen", || web.calls().len() == 5);
    assert_eq!(web.lines(), ["GET /busy", "GET /busy", "GET /moved", "GET /huge", "GET /silent"]);
}

#[test]
fn a_private_authority_is_trusted_only_where_a_step_names_it() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "private");
    let authority = rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let own =
        rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    hostler_api::tls::install_default_provider();
    let tls = ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    let web = Web::with(Some(Arc::new(tls.unwrap())), Arc::new(|_, _| Some(reply(204, "", ""))));
    let desk = Desk::new(
        &web.url,
        "- http: {url: '${{ params.api }}/a', ca: ca.pem}\n- http: '${{ params.api }}/b'",
    );
    fs::write(desk.path("ca.pem"), authority.pem()).unwrap();
    desk.run(&[]).fails(1, "step #2 failed");
    assert_eq!(web.lines(), ["GET /a"]);
}

#[test]
fn a_retry_polls_until_its_captures_are_as_awaited() {
    let web = Web::start(|_, before| {
        Some(
            [
                reply(503, "", ""),
                reply(200, "", "<a/>"),
                reply(200, "", "<a><s>new</s></a>"),
                reply(200, "", "<a><s>3</s></a>"),
            ][before.min(3)]
            .clone(),
        )
    });
    let poll = |retry| {
        format!(
            "- {{id: a, http: '${{{{ params.api }}}}', capture: {{state: {{xml: /a/s}}}}, retry: {{every: 1ms, {retry}}}}}"
        )
    };
    Desk::new(&web.url, &poll("until: {state: [done, '${{ params.n }}']}")).run(&[]).ok();
    assert_eq!(web.calls().len(), 4);
    Desk::new(&web.url, &poll("timeout: 300ms, until: {state: never}"))
        .run(&[])
        .fails(1, "timed out after 300ms");
    let desk = Desk::new(
        &web.url,
        "- {run: [sh, -c, 'echo >>tries; test $(wc -l <tries) = 3'], retry: {every: 1ms}}\n- {run: [sleep, 600], timeout: 10ms}",
    );
    desk.run(&[]).fails(1, "sleep timed out");
    assert_eq!(fs::read_to_string(desk.path("tries")).unwrap(), "\n\n\n");
}

#[test]
fn no_output_shows_a_secret() {
    const KEY: &str = "-----BEGIN-----\nfirst/secret+line\nsecond secret line\n";
    let web = Web::start(|call, _| match call.line.as_str() {
        "GET /key" => Some(reply(200, "", &json!({"key": KEY, "name": "plain"}).to_string())),
        _ => Some(reply(400, "", &format!("{} {:?} {}", call.line, call.headers, call.body))),
    });
    let key =
        |captures: &str| format!("- {{id: a, http: '${{{{ params.api }}}}/key', capture: {{{captures}}}}}\n");
    let good = key("key: {json: $.key, secret: true}");
    for (steps, shown) in [
        (good.clone() + "- {run: [cat], stdin: '${{ a.key }}'}\noutputs: {a: '${{ a }}', b: 'x${{ params.token }}'}", "x***"),
        (good.clone() + "- http: {url: '${{ params.api }}/${{ params.token }}', headers: {a: '${{ params.token }}'}, json: ['${{ a.key }}']}", "POST /***"),
        (good.clone() + "- http: {url: '${{ params.api }}', xml: '<a b=\"${{ params.token }}\">${{ a.key }}</a>'}", "<a b=\"***\">"),
        (key("wrong: {json: $.none}, key: {json: $.key, secret: true}"), "plain"),
        (key("key: {json: $.kye, secret: true}"), "are not shown"),
        (key("key: {json: $.kye, secret: true, all: true}, wrong: {json: $.none}"), "are not shown"),
        (key("key: {json: $.kye, secret: true}").replace(", capture", ", expect: 201, capture"), "are not shown"),
        ("- {run: [sh, -c, 'echo own secret; false'], capture: {a: {json: $, secret: true}}}".to_owned(), "are not shown"),
        ("- run: [date]\noutputs: {a: {'${{ params.token }}': 1}}".to_owned(), "***"),
        ("- {run: [sh, -c, 'echo own secret | tee /dev/stderr; echo why >&2; false'], capture: {a: {stdout: true, secret: true}}}".to_owned(), "| why"),
    ] {
        for flags in [&[][..], &["-o", "json"], &["-o", "yaml"]] {
            let Ran { stdout, stderr, .. } = Desk::new(&web.url, &steps).run(flags);
            let all = (stdout + &stderr).replace("hold a secret", "");
assert!(all.contains(shown), "{all}");
assert!(!all.contains("hunter2"), "{all}");
assert!(!all.contains("secret"), "{all}");
        }
    }
}

#[test]
fn a_secret_url_is_masked_without_its_query_too() {
    let desk = Desk::new("", "- http: ${{ params.token }}");
    let said = desk.run(&["--set", &format!("token={}/hooks/hunter2?wait=true", serving("").url)]);
    assert_eq!((said.code, said.stderr.as_str()), (Some(0), "[1/1] #1: GET ***\n"));
}

#[test]
fn a_program_that_times_out_ends_with_its_children() {
    let desk = Desk::new("", "- {run: [sh, -c, 'sleep 600 & echo $! >child; wait'], timeout: 1s}");
    desk.run(&[]).fails(1, "timed out");
    let child = fs::read_to_string(desk.path("child")).unwrap();
    until("its child has ended", || {
        fs::read(format!("/proc/{}/cmdline", child.trim())).unwrap_or_default().is_empty()
    });
}

#[test]
fn a_run_that_fails_or_is_killed_repeats_no_once_step() {
    let web = Web::start(|call, before| match (call.line.as_str(), before) {
        ("POST /refused", 0) => Some(reply(500, "", "")),
        ("POST /cut", 0) | ("GET /hangs", 0) => None,
        _ => Some(reply(201, "", &json!({"id": before}).to_string())),
    });
    let once = |id: &str, path: &str| {
        format!(
            "- {{id: {id}, once: true, http: {{method: POST, url: '${{{{ params.api }}}}/{id}'}}, capture: {{id: {{json: {path}}}}}}}\n"
        )
    };
    let steps = |path| {
        once("key", path)
            + &once("refused", "$.id")
            + "- http: '${{ params.api }}/hangs'\n"
            + &once("cut", "$.id")
            + "outputs: {key: '${{ key.id }}'}"
    };
    let desk = Desk::new(&web.url, &steps("$.di"));
    let kill_at = |line: &str| {
        let mut running = desk.command(&[]).stderr(Stdio::null()).spawn().unwrap();
        until("the call is made", || web.lines().last().is_some_and(|last| last == line));
        desk.run(&[]).fails(1, "another run");
        running.kill().and_then(|()| running.wait()).unwrap();
    };
    desk.run(&[]).fails(1, "cannot capture `id`");
    desk.rewrite(&web.url, &steps("$.id"));
    desk.run(&[]).fails(1, "step refused failed");
    kill_at("GET /hangs");
    kill_at("POST /cut");
    desk.run(&[]).fails(1, "--redo cut");
    desk.run(&["--redo", "cut"]).ok();
    assert_eq!(desk.outputs(), json!({"key": 0}));
    let count = |line: &str| web.lines().iter().filter(|made| *made == line).count();
    assert_eq!(["POST /key", "POST /refused", "POST /cut"].map(count), [1, 2, 2]);

    let journal = desk.path(".book.yaml.journal");
    assert_eq!(fs::metadata(&journal).unwrap().permissions().mode() & 0o777, 0o600);
    for stored in ["{\"format\": 2}", "{\"form"] {
        fs::write(&journal, stored).unwrap();
        desk.run(&[]).fails(1, "is damaged, or from a newer release");
        assert_eq!((fs::read_to_string(&journal).unwrap().as_str(), count("POST /key")), (stored, 1));
    }
    let done = json!({"target": "POST", "reply": {"status": 201, "headers": [], "body": "{\"id\": 7}", "is_garbled": false}});
    fs::write(&journal, json!({"format": 1, "steps": {"key": done}}).to_string()).unwrap();
    assert_eq!(desk.outputs(), json!({"key": 7}));
}

#[test]
fn check_plans_every_request_and_changes_nothing() {
    let scheduler = Scheduler::start();
    let desk = Desk::new(
        "",
        "- {id: a, run: [touch, ran], capture: {out: stdout}}\n- {id: net, apply: net.yaml}\n- apply: {file: nic.yaml, set: {x: '${{ a.out }}'}}\n\
         outputs: {subnets: '${{ net.networks.front.subnets }}'}",
    );
    fs::write(
        desk.path("net.yaml"),
        "spec: [{type: network/nat, name: front, subnets: [{cidr: 10.0.0.0/24}]}]",
    )
    .unwrap();
    fs::write(
        desk.path("nic.yaml"),
        "{params: {x: {}}, spec: [{type: nic, name: a, network: front, labels: {x: '${{ params.x }}'}}]}",
    )
    .unwrap();
    assert!(desk.run(&["--check"]).stderr.contains("not planned"));
    desk.run(&[]).fails(2, "no cluster is configured");
    let with_cluster =
        |flags: &[&str]| run(desk.command(flags).env("HOSTLER_CONFIG", &scheduler.terminal.config), b"");
    let plan = with_cluster(&["--check"]).ok();
    assert!(plan.contains("network/front"), "{plan}");
    assert!(plan.contains("nic/a"), "{plan}");
    assert!(!desk.path("ran").exists());
    assert!(scheduler.terminal.list("networks").is_empty());
    assert_eq!(with_cluster(&[]).ok(), "subnets: [\"10.0.0.0/24\"]\n");
}
