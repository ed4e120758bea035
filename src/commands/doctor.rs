//! `doctor`.

use anyhow::{Result, bail, ensure};
use hostler_agent::doctor::{self, Finding, Verdict};
use hostler_agent::{Config, Folders};
use hostler_client::mask::one_line;
use hostler_client::{Profile, paths};
use hostler_drivers::Fault;

use crate::terminal::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Print the findings for a program to read
    #[arg(short, long)]
    output: Option<Format>,
}

pub async fn run(args: &Args) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "`doctor` looks at what only root may see; run it with sudo");
    let agent = paths::settings::<Config>(paths::AGENT_SETTINGS);
    let scheduler = paths::settings::<hostler_scheduler::Config>(paths::SCHEDULER_SETTINGS);
    let settings = match agent.as_ref().err().or(scheduler.as_ref().err()) {
        Some(error) => Err(Fault::lasting(error)),
        None => Ok(format!("those in {} are sound", paths::settings_folder().display())),
    };
    let mut findings = vec![Finding::new("settings", settings, "correct that line")];
    let vlan_over_vxlan = scheduler.is_ok_and(|config| config.vlan_over_vxlan.is_some());
    findings.extend(
        doctor::examine(&agent.unwrap_or_default(), &Folders(paths::state_folder()), vlan_over_vxlan).await,
    );
    match Profile::find()
        .and_then(|file| file.as_deref().filter(|file| file.exists()).map(Profile::load).transpose())
    {
        Ok(profile) => {
            if let Some(client) = profile.and_then(Profile::with_certificate) {
                findings.extend(doctor::access("client", &client).await);
            }
        }
        Err(error) => {
            findings.push(Finding::new("client", Err(Fault::lasting(error)), "copy admin.toml again"))
        }
    }
    let printed = match args.output {
        Some(format) => output::formatted(format, &findings),
        None => print(&findings),
    };
    match findings.iter().filter(|finding| finding.status == Verdict::Fail).count() {
        0 => printed,
        failed => bail!("{failed} of {} checks failed", findings.len()),
    }
}

fn print(findings: &[Finding]) -> Result<()> {
    let width = findings.iter().map(|finding| finding.check.chars().count()).max().unwrap_or(0);
    for Finding { check, status, message, remedy } in findings {
        let status = match status {
            Verdict::Ok => "ok",
            Verdict::Warn => "warn",
            Verdict::Fail => "FAIL",
        };
        output::line(format_args!("{status:4}  {check:width$}  {}", one_line(message)))?;
        if let Some(remedy) = remedy {
            output::line(format_args!("{:4}  {:width$}  -> {}", "", "", one_line(remedy)))?;
        }
    }
    Ok(())
}
