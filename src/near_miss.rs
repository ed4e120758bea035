//! Suggests the right command or flag for a word that another tool uses.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Words that are typed by habit, and the command that is meant. `GROUP WORD` is a word after that group.
const HABITS: &[(&[&str], &str)] = &[
    (&["reboot", "reset"], "restart VM"),
    (&["shutdown", "poweroff", "halt", "kill"], "stop VM"),
    (&["boot", "poweron", "up"], "start VM"),
    (&["suspend", "freeze"], "pause VM"),
    (&["unpause", "continue"], "resume VM"),
    (&["list", "ls", "gte", "ps", "status", "vm", "vms"], "get vms"),
    (&["nodes", "node list", "node ls", "node get"], "get nodes"),
    (&["volume list", "volume ls"], "get volumes"),
    (&["images", "image"], "get images"),
    (&["network", "networks"], "get networks"),
    (&["project", "projects", "namespace", "namespaces"], "get projects"),
    (&["show", "info", "inspect"], "describe KIND/NAME"),
    (&["node describe", "node show"], "describe node/NAME"),
    (&["create", "launch", "deploy", "replace", "volume create"], "apply -f FILE"),
    (&["rm", "remove", "destroy", "undefine", "volume delete", "volume rm"], "delete KIND/NAME"),
    (&["patch", "set", "resize", "scale", "volume resize"], "edit KIND/NAME"),
    (&["node delete", "node rm"], "node remove NODE"),
    (&["node add", "node create"], "token create"),
    (&["user delete", "user remove", "user rm"], "user revoke NAME"),
    (&["snapshot restore", "snapshot rollback", "rollback", "revert"], "snapshot revert VM NAME"),
    (&["move", "evacuate"], "migrate VM"),
    (&["attach", "terminal", "serial"], "console VM"),
    (&["shell", "login"], "ssh VM"),
    (&["port-forward", "forward", "proxy"], "tunnel VM --port PORT --listen PORT"),
    (&["stats", "usage", "df"], "top vms"),
    (&["watch"], "get vms --watch"),
    (&["dumpxml", "dump"], "export REQUEST"),
    (&["explain", "api-resources"], "schema"),
    (&["context current", "context get", "current-context"], "context list"),
    (&["auth", "whoami", "cluster-info"], "version"),
    (&["config", "ctx", "use-context", "context set", "context switch"], "context use NAME"),
];

/// kubectl's flags that Hostler lacks, and what to do in their place.
const FLAGS: &[(&[&str], &str)] = &[
    (&["-n"], "choose a project with --project"),
    (&["-L", "--label-columns"], "show labels with --show-labels"),
    (&["-R", "--recursive"], "name each folder with a -f of its own"),
    (&["--sort-by"], "lists are in the order of names; pipe the output of --no-headers to `sort`"),
    (
        &["--ignore-not-found"],
        "a missing name exits with 1; `hostler wait KIND/NAME --for delete` succeeds if it is gone",
    ),
    (
        &["--dry-run"],
        "`hostler plan -f FILE --prune` shows what would be deleted, and `delete` asks before it erases a disk",
    ),
    (&["--field-selector"], "choose by label with -l, or filter with -o jsonpath="),
];

fn meant_command(typed: &str) -> Option<String> {
    let words: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().to_lowercase()).collect();
    let typed = typed.to_lowercase();
    let group = words.iter().take_while(|word| **word != typed).find(|word| crate::cli::is_command(word));
    let phrase = group.map_or(typed.clone(), |group| format!("{} {typed}", group.trim_end_matches('s')));
    look_up(HABITS, &phrase).map(|meant| format!("did you mean `hostler {meant}`?"))
}

fn look_up(table: &[(&[&str], &'static str)], typed: &str) -> Option<&'static str> {
    table.iter().find(|(habits, _)| habits.contains(&typed)).map(|(_, meant)| *meant)
}

/// Replaces the suggestions by spelling, which for `reboot` would be `restore`, where the meaning is known.
pub fn add_suggestion(mut error: clap::Error) -> clap::Error {
    let tip =
        match (error.kind(), error.get(ContextKind::InvalidSubcommand), error.get(ContextKind::InvalidArg)) {
            (ErrorKind::InvalidSubcommand, Some(ContextValue::String(typed)), _) => meant_command(typed),
            (ErrorKind::UnknownArgument, _, Some(ContextValue::String(typed))) => {
                look_up(FLAGS, typed).map(str::to_owned)
            }
            _ => None,
        };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedSubcommand);
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(tip)]));
    }
    error
}
