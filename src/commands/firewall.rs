//! `firewall check`.

use std::process::ExitCode;

use anyhow::Result;
use hostler_api::wire::{FirewallAnswer, FirewallQuestion};
use hostler_client::connect;
use hostler_client::error::bad_input;
use hostler_client::mask::printable;

use crate::terminal::output::{self, ClosedPipe, Format, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether a connection would pass and by which rule; exits with 1 if it would not
    Check {
        /// Who opens the connection: a VM or an address
        from: String,
        /// Whom it is opened to: a VM or an address
        to: String,
        /// Such as 5432, 53/udp or icmp
        port: String,
        #[arg(short, long)]
        output: Option<Format>,
    },
}

/// It exits with 2 if it cannot tell, so that a script never takes an outage for a refusal.
pub async fn run(Command::Check { from, to, port, output: format }: Command) -> Result<ExitCode> {
    let question = FirewallQuestion { from, to, port };
    let ask = async { anyhow::Ok(connect()?.check_firewalls(&question).await?) };
    let answer = ask.await.map_err(|error| bad_input(format!("{error:#}")))?;
    match format.map_or_else(|| print(&question, &answer), |format| output::formatted(format, &answer)) {
        Err(error) if !error.is::<ClosedPipe>() => Err(bad_input(error)),
        _ => Ok(u8::from(!answer.passes).into()),
    }
}

fn print(FirewallQuestion { from, to, port }: &FirewallQuestion, answer: &FirewallAnswer) -> Result<()> {
    let word = |passes| if passes { "allowed" } else { "denied" };
    let mut lines = vec![format!("{}: {from} -> {to} on {port}", word(answer.passes))];
    for path in &answer.paths {
        let [from, to] =
            [path.from, path.to].map(|own| own.map_or("(unknown)".to_owned(), |address| address.to_string()));
        lines.push(format!("  {from} -> {to}: {}", word(path.passes)));
        lines.push(format!("    leaving:  {}", path.egress.message));
        lines.push(format!("    arriving: {}", path.ingress.message));
    }
    output::line(printable(&lines.join("\n")))?;
    answer.notes.iter().for_each(note);
    Ok(())
}
