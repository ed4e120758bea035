//! `volume import`, `volume export` and `volume move`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::durable;
use hostler_api::parcel::Sink;
use hostler_api::wire::{Action, Collection, Detail, Outcome, Phase, VolumeMove};
use hostler_client::error::bad_input;
use hostler_client::workflows::import::{Disk, Import};
use hostler_client::{Client, connect, parse_duration, workflows};
use hostler_model::kinds::Kind;
use hostler_model::value::{ByteSize, Name, Reference};

use super::names::{NODE, NameArg, SHARE, SNAPSHOT, VOLUME};
use crate::terminal::Terminal;
use crate::terminal::output::{self, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a new volume from a disk on this machine, which may be compressed or in an archive
    Import(ImportArgs),
    /// Change where a volume is kept, also under a running guest
    Move(MoveArgs),
    /// Copy a volume to a qcow2 file. That has its snapshots, unless its VM is running
    Export {
        /// Its name or id
        #[arg(name_of = VOLUME)]
        name: Name,
        /// The file to write; `-` is standard output
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
        /// Copy only the disk as it was at this snapshot
        #[arg(long, name_of = SNAPSHOT)]
        snapshot: Option<Name>,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("place").required(true))]
pub struct MoveArgs {
    /// Its name or id
    #[arg(name_of = VOLUME)]
    name: Name,
    /// Move it to this share
    #[arg(long, group = "place", reference_to = SHARE)]
    share: Option<Reference>,
    /// Move it to its node's own disk
    #[arg(long, group = "place")]
    local: bool,
    /// Call off its move
    #[arg(long, group = "place")]
    cancel: bool,
    /// Return once the scheduler has accepted it
    #[arg(long)]
    no_wait: bool,
    /// How long to wait; the move goes on afterwards
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The new volume's name
    #[arg(name_of = VOLUME)]
    name: Name,
    /// A file or a block device that nothing is writing to
    file: PathBuf,
    /// The default is the disk's own
    #[arg(long)]
    size: Option<ByteSize>,
    /// The node to put it on. A VM that uses it will be placed there
    #[arg(long, name_of = NODE)]
    node: Option<Name>,
    /// Put it on this share, as a volume/nfs
    #[arg(long, conflicts_with = "node", name_of = SHARE)]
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
        Command::Import(args) => import(&connect()?, args).await,
        Command::Move(args) => move_volume(&connect()?, args).await,
        Command::Export { name, file, force, snapshot } => {
            export(&connect()?, (name, snapshot.as_ref()), file, *force).await
        }
    }
}

async fn move_volume(client: &Client, args: &MoveArgs) -> Result<()> {
    let order = VolumeMove { share: args.share.clone(), local: args.local, cancel: args.cancel };
    let Outcome { mut changes, notes, .. } = client.move_volume(&args.name, &order).await?;
    notes.iter().for_each(note);
    if args.no_wait {
        return output::line(format_args!(
            "volume/{} {}",
            args.name,
            if args.cancel { "cancelling" } else { "moving" }
        ));
    }
    // Only a move that was asked for can fail. One that was under way already counts as asked for.
    let is_moving =
        client.get(Collection::Resources(Kind::Volume), &args.name).await?.phase == Phase::Migrating;
    for change in changes.iter_mut().filter(|_| is_moving || args.cancel) {
        change.action = if args.cancel { Action::Unchanged } else { Action::Updated };
    }
    workflows::changes::until_done(client, &changes, args.timeout, &Terminal).await?;
    let view = client.get(Collection::Resources(Kind::Volume), &args.name).await?;
    let Detail::Volume { share, .. } = view.detail else { return Ok(()) };
    let place = share.map_or("its node's own disk".to_owned(), |share| format!("share/{share}"));
    output::line(format_args!("volume/{} is on {place}", view.name))
}

async fn export(client: &Client, what: (&Name, Option<&Name>), path: &Path, force: bool) -> Result<()> {
    let receive = async |sink: Sink<'_>| {
        workflows::export::export(client, what, sink, tokio::signal::ctrl_c(), &Terminal).await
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
