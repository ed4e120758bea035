//! The flags of the commands that wait for their work unless they are told not to.

use std::time::Duration;

use hostler_client::parse_duration;

#[derive(clap::Args)]
pub struct Waiting {
    /// Return once the scheduler has accepted it
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait; the work goes on afterwards
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    pub timeout: Duration,
}
