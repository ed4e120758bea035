//! `edit`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap_complete::ArgValueCompleter;
use hostler_api::wire::{Collection, Outcome, View};
use hostler_client::error::{FileProblems, bad_input};
use hostler_client::request_file::read_bounded;
use hostler_client::workflows::changes;
use hostler_client::{Client, connect, parse_duration};
use hostler_model::document::{self, Numbers};
use hostler_model::kinds::Kind;
use hostler_model::problem::Problem;
use serde_json::{Map, Value, json};

use super::apply::print_changes;
use super::completion;
use super::get::columns::path;
use super::targets::{Wanted, read_resources};
use crate::terminal::Terminal;
use crate::terminal::output::{self, note};

#[derive(clap::Args)]
pub struct Args {
    /// One resource, as `KIND NAME` or `KIND/NAME`
    #[arg(value_name = "KIND|NAME", required = true, add = ArgValueCompleter::new(completion::targets))]
    words: Vec<String>,
    /// Open no editor, and apply this JSON merge patch, such as '{"memory": "4GiB"}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Fields>(text))]
    patch: Option<Fields>,
    /// Return only when the nodes have carried it out
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the work goes on afterwards
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

type Fields = Map<String, Value>;

/// The JSON merge patch that turns `old` into `new`. It names only what differs, so it undoes no other user's change.
fn patch_between(old: &Fields, new: &Fields) -> Fields {
    let mut patch: Fields =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null)).collect();
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        let change = match (old.get(key), value) {
            // The scheduler replaces an image whole.
            (Some(Value::Object(old)), Value::Object(new)) if key != "image" => {
                patch_between(old, new).into()
            }
            _ => value.clone(),
        };
        patch.insert(key.clone(), change);
    }
    patch
}

/// `None` for a file that has been emptied.
fn read_fields(file: &Path) -> Result<Option<Fields>> {
    let located = |problem| FileProblems {
        file: file.display().to_string(),
        problems: vec![problem],
        is_bad_input: true,
    };
    let (documents, _) = document::parse(&read_bounded(file)?).map_err(located)?;
    match Vec::from_iter(documents.iter().map(|node| node.to_json(Numbers::Exact))).as_slice() {
        [] | [Value::Null] => Ok(None),
        [Value::Object(fields)] => Ok(Some(fields.clone())),
        _ => Err(located(Problem::new("the file must hold one map of fields")).into()),
    }
}

/// The editor is a shell's command, such as `code --wait`. The file's name is only an argument to it.
fn open_editor(file: &Path) -> Result<()> {
    let named =
        ["HOSTLER_EDITOR", "VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor =
        named.into_iter().find(|editor| !editor.trim().is_empty()).unwrap_or_else(|| "vi".to_owned());
    let status = Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file).status();
    let status = status.context("cannot run the editor")?;
    ensure!(
        status.success(),
        "`{editor}` has failed ({status}), so nothing was changed; EDITOR names another"
    );
    Ok(())
}

fn text_of(view: &View) -> Result<String> {
    let mut fields = Fields::from_iter([("labels".to_owned(), json!(view.labels))]);
    fields.extend(view.spec.clone());
    let title = path(view);
    Ok(format!(
        "# The fields of {title}. Secrets are not shown, and stay as they are.\n\
         # Applying its request again undoes an edit. An empty file changes nothing.\n{}\n",
        output::yaml_text(&fields)?
    ))
}

/// `None` if nothing was edited.
async fn in_editor(client: &Client, kind: Kind, view: &View) -> Result<Option<Outcome>> {
    let file = tempfile::Builder::new().prefix("hostler-edit-").suffix(".yaml").tempfile()?.into_temp_path();
    std::fs::write(&file, text_of(view)?)?;
    let Some(old) = read_fields(&file)? else { bail!("{} has no fields to edit", path(view)) };
    open_editor(&file)?;
    let send = async {
        match read_fields(&file)?.map(|new| patch_between(&old, &new)).filter(|patch| !patch.is_empty()) {
            Some(patch) => anyhow::Ok(Some(client.edit(kind, &view.id.parse()?, &patch).await?)),
            None => Ok(None),
        }
    };
    let sent = send.await;
    if sent.is_err() {
        note(format_args!("Your edit is kept in {}.", file.keep()?.display()));
    }
    sent
}

pub async fn run(args: &Args) -> Result<()> {
    let (kind, name) = match read_resources(&args.words)?.as_slice() {
        [Wanted { kind: Collection::Resources(kind), names }] if names.len() == 1 => {
            (*kind, names[0].clone())
        }
        [Wanted { kind: Collection::Nodes, .. }] => {
            return Err(bad_input("a node is changed with `label`, `taint` and `cordon`"));
        }
        [Wanted { kind: Collection::Requests, .. }] => {
            return Err(bad_input(
                "a request is changed by applying a file, which `hostler export` can write",
            ));
        }
        _ => return Err(bad_input("`edit` takes one resource, such as `vm/web`")),
    };
    let client = connect()?;
    let view = client.get(Collection::Resources(kind), &name).await?;
    let outcome = match &args.patch {
        Some(patch) => Some(client.edit(kind, &view.id.parse()?, patch).await?),
        None => in_editor(&client, kind, &view).await?,
    };
    let Some(outcome) = outcome else { return output::line(format_args!("{} unchanged", path(&view))) };
    let printed = print_changes(&outcome, None);
    if args.wait {
        changes::until_done(&client, &outcome.changes, args.timeout, &Terminal).await?;
    }
    printed
}
