//! `exec`.

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_api::wire::{Exec, ExecResult};
use hostler_client::mask::printable;
use hostler_client::{connect, parse_duration};
use hostler_model::value::Name;

use super::names::{NameArg, VM};
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// A name or an id
    #[arg(name_of = VM)]
    vm: Name,
    /// Pass standard input to the command, up to 256 KiB
    #[arg(short = 'i', long)]
    stdin: bool,
    /// How long to wait; the command runs on afterwards
    #[arg(long, default_value = "1m", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long)]
    output: Option<Format>,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// A pipe gets the guest's bytes as they are. A terminal gets no control characters, since the guest is not trusted.
fn pass_on(mut stream: impl Write + IsTerminal, encoded: &str) -> Result<()> {
    let mut bytes =
        BASE64_STANDARD.decode(encoded).context("the node has sent output that cannot be read")?;
    if stream.is_terminal() {
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
        bytes = Vec::from_iter(text.split('\t').map(printable)).join("\t").into_bytes();
    }
    match stream.write_all(&bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// The command's own, or as a shell gives that of a signal. Windows has codes that no process here can have.
fn exit_code(result: &ExecResult) -> u8 {
    let code = result.exit_code.or(result.signal.map(|signal| signal.saturating_add(128)));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let mut stdin = Vec::new();
    if args.stdin {
        // One byte more than the limit lets the scheduler refuse it.
        io::stdin()
            .take(Exec::INPUT_BYTES as u64 + 1)
            .read_to_end(&mut stdin)
            .context("cannot read standard input")?;
    }
    let exec = Exec {
        command: args.command.clone(),
        stdin: BASE64_STANDARD.encode(stdin),
        timeout_seconds: args.timeout.as_secs().try_into().unwrap_or(u32::MAX),
    };
    let result = connect()?.exec(&args.vm, &exec).await?;
    match args.output {
        Some(format) => output::formatted(format, &result)?,
        None => {
            pass_on(io::stdout(), &result.stdout)?;
            pass_on(io::stderr(), &result.stderr)?;
        }
    }
    if result.truncated {
        note(
            "The output was past the limit of 1 MiB, and its end is left out. Have the command write to a file.",
        );
    }
    // A script must not take a part of the output for all of it.
    Ok(exit_code(&result).max(result.truncated.into()).into())
}
