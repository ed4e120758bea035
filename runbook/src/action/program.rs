//! `run`: a program with a list of arguments. No shell stands between.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hostler_model::fields::{Field, Fields, Table};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::{Expected, file};
use crate::reply::{Reply, TryFailure};
use crate::value::{LIMIT, Pairs, Result, Scope, Setting, Text, Tree, if_known};
use hostler_client::{Frontend, parse_duration};

pub const FIELDS: Table = &[
    Field::named("command").or(&["args", "argv"]),
    Field::named("env"),
    Field::named("stdin"),
    Field::named("timeout"),
    Field::named("expect"),
];
const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "ksh", "zsh", "fish", "csh", "tcsh"];
/// How long a child that the program has left behind may keep its output open.
const LINGER: Duration = Duration::from_secs(1);

pub struct Program {
    command: Vec<Text>,
    env: Pairs,
    stdin: Option<Tree>,
    timeout: Option<Setting<Duration>>,
    expected: Expected,
}

pub struct Ready {
    command: Vec<String>,
    folder: PathBuf,
    env: Vec<(String, String)>,
    stdin: Option<String>,
    timeout: Option<Duration>,
    expected: Expected,
}

impl Program {
    pub fn read(fields: &Fields<'_>) -> Result<Self> {
        let node = fields.need("command")?;
        if node.text().is_ok_and(|text| {
            Text::read(node).is_ok_and(|word| word.outline("").trim().contains(' ')) || text.trim().is_empty()
        }) {
            return Err(node.problem("no shell reads this; write a list, such as `[echo, hello]`"));
        }
        let command = node.items()?.iter().map(Text::read).collect::<Result<Vec<_>>>()?;
        if command.is_empty() {
            return Err(node.problem("this list names no program; write one such as `[echo, hello]`"));
        }
        Ok(Self {
            command,
            env: fields.read("env", Pairs::read)?.unwrap_or_default(),
            stdin: fields.read("stdin", Tree::read)?,
            timeout: fields.read("timeout", |node| Setting::read(node, parse_duration))?,
            expected: Expected::read(fields, 0..=0)?,
        })
    }

    pub fn texts(&self) -> Vec<&Text> {
        let rest =
            self.stdin.iter().flat_map(Tree::texts).chain(self.timeout.iter().map(|timeout| &timeout.text));
        self.command.iter().chain(self.env.texts()).chain(rest).collect()
    }

    /// What a step has yielded is data: it chooses no program, and is no part of a shell's script.
    pub fn check(&self, scope: &Scope) -> Result<()> {
        if let Some(chosen) = self
            .command
            .iter()
            .take(1)
            .chain(self.env.0.iter().map(|(name, _)| name))
            .find(|text| !text.is_known())
        {
            return Err(
                chosen.problem("a step's result cannot name a program or a variable; write the name out")
            );
        }
        let word = |text: &Text| text.fill(scope).unwrap_or_default();
        let is_shell = |text: &Text| {
            Path::new(&word(text)).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
        };
        if let Some(shell) = self.command.iter().position(is_shell) {
            let rest = &self.command[shell + 1..];
            let mut letters = String::new();
            let mut first = None;
            let mut takes_a_word = false;
            for (text, option) in rest.iter().map(|text| (text, word(text))) {
                if option.starts_with(['-', '+']) {
                    letters += option.trim_start_matches(|_| option.starts_with("--"));
                } else if !takes_a_word {
                    first = Some(text);
                    break;
                }
                takes_a_word = option.starts_with(['-', '+']) && option.ends_with(['o', 'O']);
            }
            let script = match first {
                Some(first) if letters.contains('c') => vec![first],
                Some(_) if !letters.contains('s') => Vec::new(),
                _ => self.stdin.iter().flat_map(Tree::texts).collect(),
            };
            if let Some(script) = script.into_iter().find(|text| !text.is_known()) {
                return Err(script.problem("a shell would read a step's result as code; pass it in `env`, or as an argument after the script"));
            }
        }
        self.command.iter().try_for_each(|argument| if_known(argument, || argument.fill(scope)))?;
        self.timeout.iter().try_for_each(|timeout| if_known(&timeout.text, || timeout.get(scope)))
    }

    pub fn prepare(&self, folder: &Path, scope: &Scope) -> Result<Ready> {
        let argument = |text: &Text| {
            text.escaped(scope, |value, _| {
                if value.contains('\0') { Err("it holds a NUL character") } else { Ok(value.to_owned()) }
            })
        };
        let mut env = Vec::new();
        for (name, value) in &self.env.0 {
            let value = value.exact(scope)?;
            env.extend(
                (!value.is_null()).then_some((name.fill(scope)?, hostler_model::document::text_of(&value))),
            );
        }
        Ok(Ready {
            command: self.command.iter().map(argument).collect::<Result<_>>()?,
            folder: std::path::absolute(folder.join(".")).unwrap_or_else(|_| folder.to_owned()),
            env,
            stdin: self.stdin.as_ref().map(|tree| file::content(tree, scope)).transpose()?,
            timeout: self.timeout.as_ref().map(|timeout| timeout.get(scope)).transpose()?,
            expected: self.expected.clone(),
        })
    }
}

/// A process group that ends with this.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// Keeps one byte more than the limit, and shows each whole line, so that no secret is cut in two.
async fn follow(stream: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>, shown_on: Option<&dyn Frontend>) {
    let Some(mut stream) = stream.map(BufReader::new) else { return };
    let mut line = Vec::new();
    while (&mut stream).take(LIMIT as u64).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        if let Some(frontend) = shown_on {
            frontend.say(&format!("  | {}", String::from_utf8_lossy(&line).trim_end()));
        }
        kept.extend(line.drain(..).take((LIMIT + 1).saturating_sub(kept.len())));
    }
}

impl Ready {
    pub fn target(&self) -> String {
        format!("run {}", self.command.first().map_or("", String::as_str))
    }

    pub async fn act(
        &self,
        left: Option<Duration>,
        shown_on: Option<&dyn Frontend>,
    ) -> std::result::Result<Reply, TryFailure> {
        let (name, arguments) =
            self.command.split_first().ok_or_else(|| TryFailure::clear("there is no program"))?;
        let mut command = Command::new(if name.contains('/') { self.folder.join(name) } else { name.into() });
        // A `hostler` that the program runs is about the same cluster and project as the runbook.
        command.envs(hostler_client::Choice::current().variables());
        command.args(arguments).envs(self.env.iter().cloned()).current_dir(&self.folder).kill_on_drop(true);
        command
            .stdin(if self.stdin.is_some() { Stdio::piped() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let limit = self.timeout.into_iter().chain(left).min();
        // Only a program with a time limit gets a process group, since one in its own group cannot ask for a password
        // at the terminal.
        if limit.is_some() {
            command.process_group(0);
        }
        let mut child =
            command.spawn().map_err(|error| TryFailure::clear(format!("cannot run {name}: {error}")))?;
        let input = child.stdin.take();
        let output = child.stdout.take();
        let errors = child.stderr.take();
        let mut said = Vec::new();
        let mut complained = Vec::new();
        let mut group = Group(limit.and(child.id()));
        let ended = {
            let feed = async {
                // A program need not read it all.
                if let Some((mut input, text)) = input.zip(self.stdin.as_ref()) {
                    drop(input.write_all(text.as_bytes()).await);
                }
            };
            let mut streams = std::pin::pin!(async {
                tokio::join!(
                    feed,
                    follow(output, &mut said, shown_on),
                    follow(errors, &mut complained, shown_on)
                )
            });
            let work = async {
                tokio::select! {
                    _ = &mut streams => child.wait().await,
                    status = child.wait() => {
                        drop(tokio::time::timeout(LINGER, streams).await);
                        status
                    }
                }
            };
            tokio::time::timeout(limit.unwrap_or(Duration::MAX), work).await
        };
        group.0.take_if(|_| ended.is_ok());
        let is_whole = said.len() <= LIMIT;
        let mut reply =
            Reply { errors: String::from_utf8_lossy(&complained).into_owned(), ..Reply::new(0, said) };
        let status = match ended {
            Ok(Ok(status)) => status,
            Ok(Err(error)) => return Err(TryFailure::unclear(format!("cannot wait for {name}: {error}"))),
            Err(_) => {
                return Err(TryFailure::unclear(format!("{name} timed out, and was killed")).with(reply));
            }
        };
        let Some(code) = status.code() else {
            return Err(TryFailure::unclear(format!("{name} ended with {status}")).with(reply));
        };
        reply.status = code.into();
        match self.expected.allows(reply.status) {
            true if is_whole => Ok(reply),
            true => Err(TryFailure::unclear(format!(
                "the output of {name} is past the limit of {} MiB",
                LIMIT >> 20
            ))),
            false => Err(TryFailure::clear(format!("{name} exited with status {code}")).with(reply)),
        }
    }
}
