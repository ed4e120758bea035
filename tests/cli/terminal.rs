//! What reaches a person's terminal.

use serde_json::Value;

use crate::scheduler::Scheduler;

#[test]
fn a_description_cannot_reorder_or_drive_the_terminal() {
    let scheduler = Scheduler::start();
    for character in ['\u{202e}', '\u{2067}', '\u{200f}', '\u{2028}', '\u{9b}', '\u{1b}'] {
        let description = format!("safe{character}efas");
        let id = scheduler.token(&["--description", &description]).split('.').nth(2).unwrap().to_owned();
        for words in [&["token", "list"][..], &["events"], &["events", "-o", "json"]] {
            let shown = scheduler.terminal.run(words).ok();
            assert!(!shown.contains(character), "{words:?}: {shown:?}");
        }
        let events = scheduler.terminal.run(&["events", "token", &id, "-o", "json"]).ok();
        assert_eq!(serde_json::from_str::<Value>(&events).unwrap()[0]["message"], description);
        let log = std::fs::read_to_string(scheduler.folder.path().join("log")).unwrap();
        assert!(!log.contains(character));
    }
}

#[test]
fn a_hidden_command_is_never_suggested_or_completed() {
    let scheduler = Scheduler::start();
    let slips =
        [&["shutdown", "db"][..], &["man-page"], &["help", "shutdown"], &["lab", "ini"], &["lab", "gatewy"]];
    for words in slips.into_iter().chain([&["completion", "bash"][..]]) {
        let ran = scheduler.terminal.run(words);
        let shown = ran.stdout + &ran.stderr;
        for hidden in ["host-shutdown", "man-pages", "'init'", "gateway"] {
            assert!(!shown.contains(hidden), "{words:?} names {hidden}");
        }
    }
}
