//! `volume import` and `volume export`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::durable;
use hostler_api::parcel::Sink;
use hostler_client::error::bad_input;
use hostler_client::workflows::import::{Disk, Import};
use hostler_client::{Client, parse_duration, paths, workflows};
use hostler_model::value::{ByteSize, Name};

use crate::terminal::Terminal;
use crate::terminal::output::{self, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a new volume from a disk on this machine, which may be compressed or in an archive
    Import(ImportArgs),
    /// Copy a volume that no running VM uses to a qcow2 file, with its snapshots
    Export {
        /// Its name or id
        name: Name,
        /// The file to write; `-` is standard output
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The new volume's name
    name: Name,
    /// A file or a block device that nothing is writing to
    file: PathBuf,
    /// The default is the disk's own
    #[arg(long)]
    size: Option<ByteSize>,
    /// The node to put it on. A VM that uses it will be placed there
    #[arg(long)]
    node: Option<Name>,
    /// Put it on this share, as a volume/nfs
    #[arg(long, conflicts_with = "node")]
    share: Option<Name>,
    /// Refuse the file unless it has this SHA-256
    #[arg(long, value_name = "HEX")]
    sha256: Option<String>,
    /// How long the node has to make the volume, once it has the file
    #[arg(long, default_value = "2h", value_parser = parse_duration)]
    timeout: Duration,
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::Import(args) => import(&paths::client()?, args).await,
        Command::Export { name, file, force } => export(&paths::client()?, name, file, *force).await,
    }
}

async fn export(client: &Client, name: &Name, path: &Path, force: bool) -> Result<()> {
    let receive = async |sink: Sink<'_>| {
        tokio::select! {
            sum = workflows::export::export(client, name, sink, &Terminal) => sum,
            _ = tokio::signal::ctrl_c() => bail!("the export was interrupted"),
        }
    };
    if path == Path::new("-") {
        if std::io::stdout().is_terminal() {
            return Err(bad_input("a disk is no output for a terminal; name a file"));
        }
        note(format!("sha256 {}", receive(Sink::Plain(&mut tokio::io::stdout())).await?));
        return Ok(());
    }
    if path.exists() && !(force && path.is_file()) {
        return Err(bad_input(format!(
            "{} exists; choose another name, or for a plain file add --force",
            path.display()
        )));
    }
    let draft = tempfile::Builder::new().prefix(".hostler-").tempfile_in(durable::folder_of(path));
    let (file, draft) =
        draft.map_err(|error| bad_input(format!("cannot write {}: {error}", path.display())))?.into_parts();
    let sum = receive(Sink::Sparse(&mut file.into())).await?;
    draft
        .persist(path)
        .map_err(|failed| failed.error)
        .with_context(|| format!("cannot write {}", path.display()))?;
    // This is the form that `sha256sum` prints and checks.
    output::line(format_args!("{sum}  {}", path.display()))
}

async fn import(client: &Client, args: &ImportArgs) -> Result<()> {
    let mut disk = Disk::open(&args.file, args.size, &Terminal).await?;
    if args.sha256.as_ref().is_some_and(|given| !given.trim().eq_ignore_ascii_case(&disk.sha256)) {
        return Err(bad_input(format!(
            "{} has the SHA-256 {}, which is not the one given",
            args.file.display(),
            disk.sha256
        )));
    }
    if args.size.is_some_and(|size| size < disk.size) {
        return Err(bad_input(format!("the disk needs {}; give at least that as --size", disk.size)));
    }
    let import = Import {
        name: &args.name,
        size: args.size.unwrap_or(disk.size.round_up_to(ByteSize::MIB)),
        node: args.node.as_ref(),
        share: args.share.as_ref(),
        timeout: args.timeout,
    };
    import.run(client, &mut disk, &Terminal).await?;
    output::line(format_args!("volume/{} imported, sha256 {}", args.name, disk.sha256))
}
