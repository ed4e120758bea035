//! Parameters in a request file.
#![cfg(test)]

use hostler_model::params::{Declarations, Given, Settings};
use hostler_model::problem::Problem;
use hostler_model::request::RequestFile;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn typed(settings: &[(&str, &str)]) -> Settings {
    settings.iter().map(|(name, text)| ((*name).to_owned(), Given::Typed((*text).to_owned()))).collect()
}

fn vm(params: &str, fields: &str, settings: &[(&str, &str)]) -> Result<Value, Problem> {
    let file = format!("{params}\nspec:\n- {{type: vm, name: a, vcpus: 1, memory: 1g, {fields}}}");
    let file = RequestFile::resolve(file.as_bytes(), &typed(settings), &|_| ())
        .map_err(|mut problems| problems.remove(0))?;
    // The scheduler reads the expansion, and expands nothing again.
    assert_eq!(RequestFile::parse(file.to_json().as_bytes()).unwrap().requests, file.requests);
    Ok(file.expanded()["spec"][0].clone())
}

#[test]
fn a_value_from_the_command_line_takes_its_parameters_type() {
    for (declared, text, value) in [
        ("{}", "3", Some(json!(3))),
        ("{}", "1.10", Some(json!("1.10"))),
        ("{}", "007", Some(json!("007"))),
        ("{}", "no", Some(json!("no"))),
        ("{}", "[a]", Some(json!("[a]"))),
        ("{secret: true}", "3", Some(json!("3"))),
        ("{type: string}", "3", Some(json!("3"))),
        ("'1'", "3", Some(json!("3"))),
        ("False", "yes", Some(json!(true))),
        ("[]", "[a, 2]", Some(json!(["a", 2]))),
        ("[]", "a, b", Some(json!(["a, b"]))),
        ("{default: {a: b}}", "{c: d}", Some(json!({"c": "d"}))),
        ("{type: number}", "many", None),
    ] {
        let mut declarations = Declarations::default();
        declarations
            .add(&hostler_model::document::parse(format!("x: {declared}").as_bytes()).unwrap().0[0])
            .unwrap();
        assert_eq!(
            declarations.bind(&typed(&[("x", text)]), &|_| ()).ok().map(|values| values["x"].clone()),
            value,
            "{declared} {text}"
        );
    }
}

#[test]
fn a_parameter_fills_a_value_a_part_of_one_a_key_or_a_whole_map() {
    let params = "params: {v: 1.10, more: {default: {user: admin}}, k: tier, none: {default: ~}}\n---";
    let fields = "labels: {'${{params.k}}': 'v${{ params.v }}'}, cloud_init: '${{ params.more }}', cpu_model: '${{ params.none }}'";
    let read = vm(params, fields, &[]).unwrap();
    assert_eq!(
        json!([read["labels"], read["cloud_init"], read["cpu_model"]]),
        json!([{"tier": "v1.10"}, {"user": "admin"}, null])
    );
}

#[test]
fn user_data_keeps_every_brace_that_is_not_a_declared_parameters() {
    let data = |params, text: &str| {
        vm(params, &format!("cloud_init: {{user_data: '{text}'}}"), &[]).unwrap()["cloud_init"]["user_data"]
            .clone()
    };
    let foreign = "${{ github.sha }} $${{ x }} {{ v1.id }} ${HOME} ${{";
    assert_eq!(data("", &format!("{foreign} ${{{{ params.x }}}}")), format!("{foreign} ${{{{ params.x }}}}"));
    assert_eq!(
        data("params: {x: 1}", &format!("${{{{ params.x }}}} $${{{{ params.x }}}} {foreign}")),
        format!("1 ${{{{ params.x }}}} {foreign}")
    );
}

#[test]
fn a_wrong_reference_or_value_is_refused_where_it_stands() {
    let bomb = format!("params: {{x: {}}}", "y".repeat(1 << 20));
    for (params, fields, cause) in [
        ("", "cpu_model: '${{ params.x }}'", "is not declared"),
        ("params: {model: a}", "cpu_model: '${{ params.modle }}'", "did you mean `model`"),
        ("params: {x: a}", "cpu_model: '${{ x }}'", "write `params.NAME`"),
        ("params: {x: a}", "count: '${{ params.x }}'", "`count` cannot be"),
        ("params: {x: a}", "count: ${{ params.x }}", "in quotes"),
        ("params: {x: a}", "labels: {a: b, '${{ params.x }}': c}", "repeated"),
        (
            r#"params: {x: "a\nruncmd: [id]"}"#,
            "cloud_init: {user_data: '#cloud-config ${{ params.x }}'}",
            "several lines",
        ),
        (&bomb, &format!("cloud_init: {{user_data: '{}'}}", "${{ params.x }}".repeat(5_000)), "4 MiB"),
        ("", "cloud_init: {ssh_authorized_keys: '-----BEGIN OPENSSH PRIVATE KEY-----'}", "is a private key"),
    ] {
        let problem = vm(params, fields, &[]).unwrap_err();
        assert!(problem.message.contains(cause), "{problem:?}");
        assert!(problem.at.unwrap().line == 3, "{problem:?}");
    }
    assert!(
        RequestFile::parse(b"{params: {}, id: a, spec: []}").unwrap_err()[0]
            .message
            .contains("the client resolves")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_arrives_as_it_was_given(text in r#"(\$\{\{ params.x \}\}|[\n"':#{}\[\],&*$ -]|\PC){1,12}"#) {
        let read = vm("params: {x: ''}", "cloud_init: {user_data: '${{ params.x }}'}", &[("x", &text)]).unwrap();
        prop_assert_eq!(&read["cloud_init"]["user_data"], &text);
    }

    #[test]
    fn no_reference_panics(text in r#"(\$\{\{|\}\}|params|\.x|\[0\]|\["|[$.\[\]" 名])*"#) {
        drop(vm("params: {x: [1]}", &format!("cpu_model: '{text}'"), &[]));
    }
}
