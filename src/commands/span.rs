//! `-A`.

use anyhow::Result;
use hostler_client::{Client, connect};

#[derive(clap::Args, Default)]
pub struct Span {
    /// Cover every project that you may see
    #[arg(short = 'A', long, alias = "all-namespaces")]
    pub all_projects: bool,
}

impl Span {
    pub fn connect(&self) -> Result<Client> {
        connect().map(|client| if self.all_projects { client.in_all_projects() } else { client })
    }
}
