//! `console`, `logs` and `vnc`: streams from a VM's node, by way of the scheduler.

use std::io::{ErrorKind, IsTerminal, stdin, stdout};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::wire::LogOptions;
use hostler_client::error::cut_short;
use hostler_client::mask::printable;
use hostler_client::{ClientError, Stream, connect, parse_duration};
use hostler_model::value::Name;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use regex::bytes::Regex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::names::{NameArg, VM};
use crate::terminal::output::{self, ClosedPipe, note};

/// Ctrl-], as in virsh and telnet.
const LEAVE: u8 = 0x1d;

#[derive(clap::Args)]
pub struct ConsoleArgs {
    /// Its name or id
    #[arg(name_of = VM)]
    vm: Name,
    /// When piped input has ended, leave once the guest has been quiet for this long
    #[arg(long, default_value = "2s", value_parser = parse_duration)]
    quiet_for: Duration,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// Its name or id
    #[arg(name_of = VM)]
    vm: Name,
    /// Go on with what it writes
    #[arg(short, long)]
    follow: bool,
    /// Begin with only so many lines
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<u32>,
}

#[derive(clap::Args)]
pub struct VncArgs {
    /// Its name or id
    #[arg(name_of = VM)]
    vm: Name,
    /// The port of 127.0.0.1 to listen on. The default is the first free one from 5900
    #[arg(short, long)]
    port: Option<u16>,
}

async fn print(bytes: &[u8]) -> Result<()> {
    let mut out = tokio::io::stdout();
    match out.write_all(bytes).await.and(out.flush().await) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write the output"),
    }
}

pub(super) async fn print_all(mut stream: impl AsyncRead + Unpin, heard: &Notify) -> Result<()> {
    let mut buffer = vec![0; 16 << 10];
    while let length @ 1.. =
        stream.read(&mut buffer).await.map_err(cut_short).context("the connection broke")?
    {
        print(&buffer[..length]).await?;
        heard.notify_one();
    }
    Ok(())
}

/// The terminal passes on every key until this is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSANOW, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), SetArg::TCSANOW, &self.0);
        note("");
    }
}

pub async fn console(args: &ConsoleArgs) -> Result<()> {
    let (from_guest, mut to_guest) = tokio::io::split(connect()?.console(&args.vm).await?);
    let mut ended = signal(SignalKind::terminate())?;
    let mut hung_up = signal(SignalKind::hangup())?;
    let (raw, heard) = (Raw::enter(), Notify::new());
    if raw.is_some() {
        note(format_args!("Connected to {}. Press Enter for a prompt, and Ctrl-] to leave.\r", args.vm));
    }
    let type_in = async {
        let mut keys = tokio::io::stdin();
        let mut buffer = vec![0; 4096];
        while let length @ 1.. = keys.read(&mut buffer).await? {
            let leave = buffer[..length].iter().position(|key| *key == LEAVE);
            to_guest
                .write_all(&buffer[..leave.unwrap_or(length)])
                .await
                .and(to_guest.flush().await)
                .context("the connection broke")?;
            if leave.is_some() {
                return Ok(());
            }
        }
        while tokio::time::timeout(args.quiet_for, heard.notified()).await.is_ok() {}
        Ok(())
    };
    tokio::select! {
        printed = print_all(from_guest, &heard) => printed,
        typed = type_in => typed,
        _ = ended.recv() => Ok(()),
        _ = hung_up.recv() => Ok(()),
    }
}

pub async fn logs(args: &LogArgs) -> Result<()> {
    let stream = connect()?.logs(&args.vm, LogOptions { follow: args.follow, tail: args.tail }).await?;
    if !stdout().is_terminal() {
        return print_all(stream, &Notify::new()).await;
    }
    // A firmware clears the screen, and a guest must not be able to drive the terminal.
    let sequences = Regex::new(r"(?-u)\x1b(\[[0-?]*[ -/]*[@-~]|[ -/]*[0-~])|\r")?;
    let mut lines = BufReader::new(stream);
    let mut line = Vec::new();
    while (&mut lines)
        .take(1 << 16)
        .read_until(b'\n', &mut line)
        .await
        .map_err(cut_short)
        .context("the connection broke")?
        > 0
    {
        output::line(printable(String::from_utf8_lossy(&sequences.replace_all(&line, b"")).trim_end()))?;
        line.clear();
    }
    Ok(())
}

/// Listens on the first free one of these ports of 127.0.0.1, and prints which. `flag` chooses another.
pub(super) async fn listen(ports: RangeInclusive<u16>, flag: &str) -> Result<TcpListener> {
    let mut failure = None;
    for port in ports {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => return output::line(listener.local_addr()?).map(|()| listener),
            Err(error) => {
                failure = Some(format!("cannot listen on port {port}: {error}; choose another with {flag}"))
            }
        }
    }
    bail!("{}", failure.unwrap_or_default())
}

/// Joins each connection to a stream of its own.
pub(super) async fn serve<Opening>(listener: TcpListener, open: impl Fn() -> Opening) -> Result<()>
where
    Opening: Future<Output = Result<Stream, ClientError>> + Send + 'static,
{
    loop {
        let (connection, _) = listener.accept().await.context("cannot accept a connection")?;
        drop(connection.set_nodelay(true));
        let opening = open();
        tokio::spawn(async move {
            match opening.await {
                Ok(stream) => hostler_api::splice(connection, stream).await,
                Err(error) => note(error),
            }
        });
    }
}

pub async fn vnc(args: &VncArgs) -> Result<()> {
    let client = connect()?;
    // So that what is wrong is said now, and not to a viewer.
    drop(client.vnc(&args.vm).await?);
    let listener = listen(args.port.map_or(5900..=5999, |port| port..=port), "--port").await?;
    note("Point a VNC viewer there. Anyone on this machine can reach it until you press Ctrl-C.");
    let open = || {
        let (client, vm) = (client.clone(), args.vm.clone());
        async move { client.vnc(&vm).await }
    };
    serve(listener, open).await
}
