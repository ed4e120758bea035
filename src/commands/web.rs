//! `web`.

use std::io::IsTerminal;
use std::process::Stdio;

use anyhow::{Context, Result};
use hostler_api::{ConsoleConfig, durable};
use hostler_client::{block_on, connect, paths};
use hostler_scheduler::WebConfig;
use hostler_web::{LINK_LIFETIME, PersonalServer, TeamServer};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::daemon;
use crate::terminal::output::{self, note};

const USUAL_PORT: u16 = 7480;

#[derive(clap::Args)]
pub struct Args {
    /// The port of 127.0.0.1 to listen on; 0 picks a free one. The default is 7480, or a free one if that is taken
    #[arg(short, long)]
    port: Option<u16>,
    /// Only print the link, and open no browser
    #[arg(long)]
    no_open: bool,
    /// Serve the console to a team over HTTPS, as hostler-web.service does. It follows `web` in scheduler.toml
    #[arg(long, conflicts_with_all = ["port", "no_open"])]
    service: bool,
}

/// Other users can read a program's arguments, so the browser is given a file that only this user can read, and that
/// leads to the link.
fn open_browser(link: &str) -> Result<tempfile::TempPath> {
    // A browser that is packaged as a snap can read no hidden file, and none in /tmp.
    let folder = std::env::home_dir().filter(|home| home.is_dir()).unwrap_or_else(std::env::temp_dir);
    let file = tempfile::Builder::new()
        .prefix("hostler-sign-in-")
        .suffix(".html")
        .tempfile_in(folder)?
        .into_temp_path();
    std::fs::write(&file, format!("<!doctype html><meta http-equiv=refresh content=\"0;url={link}\">"))?;
    let mut opener = tokio::process::Command::new("xdg-open");
    opener.arg(&file).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(file)
}

pub fn run(args: &Args) -> Result<()> {
    if args.service { serve_team() } else { block_on(serve_user(args)) }
}

pub fn console_config() -> Result<ConsoleConfig> {
    let path = paths::console_file();
    durable::read_toml(&path)?
        .with_context(|| format!("{} does not exist; start the scheduler on this host first", path.display()))
}

fn serve_team() -> Result<()> {
    let settings = daemon::scheduler_settings()?;
    let listen = settings.web_listen();
    let WebConfig { certificate, key, .. } = settings.web;
    daemon::prepare();
    tokio::runtime::Runtime::new().context("cannot start the runtime")?.block_on(async {
        let server = TeamServer::bind(listen, console_config()?, certificate.zip(key)).await?;
        match server.serve().await {}
    })
}

async fn serve_user(args: &Args) -> Result<()> {
    let client = connect()?;
    let caller = client.whoami().await?;
    let server =
        match (PersonalServer::bind(client.clone(), args.port.unwrap_or(USUAL_PORT)).await, args.port) {
            (Err(_), None) => PersonalServer::bind(client, 0).await,
            (bound, _) => bound,
        };
    let server = server.context("cannot listen; choose another port with --port")?;
    let new_link = server.link_maker();
    output::line(new_link())?;
    note(format_args!(
        "That link signs in once, as {}, within {}. Press Enter for another, and Ctrl-C to end.",
        caller.name,
        humantime::format_duration(LINK_LIFETIME)
    ));
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let opened = (has_desktop && !args.no_open).then(|| open_browser(&new_link()));
    if let Some(Err(error)) = &opened {
        note(format_args!("No browser was opened: {error}"));
    }
    let answer_enter = async {
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        // A read from the terminal would stop a job that runs in the background.
        let is_in_background = std::io::stdin().is_terminal()
            && nix::unistd::tcgetpgrp(std::io::stdin()) != Ok(nix::unistd::getpgrp());
        while !is_in_background && let Ok(Some(_)) = lines.next_line().await {
            output::line(new_link())?;
        }
        std::future::pending().await
    };
    tokio::select! {
        served = server.serve() => Ok(served?),
        failed = answer_enter => failed,
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}
