//! Suggests the right command for a word that another tool uses.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Words that are typed by habit, and the command that is meant. `GROUP WORD` is a word after that group.
const HABITS: &[(&[&str], &str)] = &[
    (&["reboot", "reset"], "restart VM"),
    (&["shutdown", "poweroff", "halt", "kill"], "stop VM"),
    (&["boot", "poweron", "up"], "start VM"),
    (&["suspend", "freeze"], "pause VM"),
    (&["unpause", "continue"], "resume VM"),
    (&["list", "ls", "ps", "status", "vm", "vms"], "get vms"),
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
    (&["explain"], "schema"),
    (&["whoami", "cluster-info"], "version"),
    (&["config", "ctx", "use-context", "context set", "context switch"], "context use NAME"),
];

/// Replaces the suggestions by spelling, which for `reboot` would be `restore`, where the meaning is known.
pub fn add_suggestion(mut error: clap::Error) -> clap::Error {
    let (ErrorKind::InvalidSubcommand, Some(ContextValue::String(typed))) =
        (error.kind(), error.get(ContextKind::InvalidSubcommand))
    else {
        return error;
    };
    let words: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().to_lowercase()).collect();
    let typed = typed.to_lowercase();
    let group = words.iter().take_while(|word| **word != typed).find(|word| crate::cli::is_command(word));
    let phrase = group.map_or(typed.clone(), |group| format!("{} {typed}", group.trim_end_matches('s')));
    if let Some((_, meant)) = HABITS.iter().find(|(habits, _)| habits.contains(&phrase.as_str())) {
        error.remove(ContextKind::SuggestedSubcommand);
        let tip = StyledStr::from(format!("did you mean `hostler {meant}`?"));
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
    }
    error
}
