//! `volume import` and `volume export`. Both ends sum what passes, and nothing counts until the sums agree.

use std::io::{ErrorKind, IsTerminal, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_api::wire::{Action, ApplyOptions, Change, Collection, ErrorCode, Phase};
use hostler_api::{Client, ClientError};
use hostler_model::disk;
use hostler_model::kinds::Kind;
use hostler_model::value::{ByteSize, Name};
use indicatif::{ProgressBar, ProgressStyle};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_RDLCK, F_UNLCK, F_WRLCK, O_EXCL, SEEK_SET, flock};
use serde_json::json;
use tokio::fs::File;
use tokio::io::AsyncSeekExt;

use crate::failure::{bad_input, cut_short};
use crate::output::{self, note, printable};
use crate::{cli, paths, wait};

const VOLUMES: Collection = Collection::Resources(Kind::Volume);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a new volume from a raw or qcow2 disk on this machine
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
    #[arg(long, default_value = "2h", value_parser = cli::duration)]
    timeout: Duration,
}

/// On a terminal, a bar. Elsewhere, a line for each tenth of a long copy.
fn progress(what: &'static str, length: u64) -> impl FnMut(u64) -> std::io::Result<()> {
    let style = ProgressStyle::with_template(
        "{prefix} [{bar:24}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
    );
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    let bar =
        std::io::stderr().is_terminal().then(|| ProgressBar::new(length).with_style(style).with_prefix(what));
    let (began, mut told) = (std::time::Instant::now(), 0);
    move |done| {
        let tenth = (u128::from(done) * 10 / u128::from(length.max(1))) as u64;
        match &bar {
            Some(bar) => bar.set_position(done),
            None if tenth > told && (done == length || began.elapsed().as_secs() > 0) => {
                told = tenth;
                note(format_args!("{what}: {} of {}", ByteSize(done).human(), ByteSize(length).human()));
            }
            None => {}
        }
        Ok(())
    }
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::Import(args) => import(&paths::client()?, args).await,
        Command::Export { name, file, force } => export(&paths::client()?, name, file, *force).await,
    }
}

/// A file that goes unless it has been given its real name.
struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        drop(std::fs::remove_file(&self.0));
    }
}

async fn export(client: &Client, name: &Name, path: &Path, force: bool) -> Result<()> {
    let is_stdout = path == Path::new("-");
    if is_stdout && std::io::stdout().is_terminal() {
        return Err(bad_input("a disk is no output for a terminal; name a file"));
    }
    if !is_stdout && path.exists() && !(force && path.is_file()) {
        return Err(bad_input(format!(
            "{} exists; choose another name, or for a plain file add --force",
            path.display()
        )));
    }
    let draft = Draft(path.with_file_name(format!(".hostler-{}", uuid::Uuid::new_v4().simple())));
    let create = || {
        hostler_api::durable::private_file(&draft.0, false)
            .map_err(|error| bad_input(format!("cannot write {}: {error}", path.display())))
    };
    let (mut file, mut stdout) =
        ((!is_stdout).then(create).transpose()?.map(File::from_std), tokio::io::stdout());
    let mut stream = client.export(name).await?;
    let receive = async {
        let Header { length } = parcel::hear(&mut stream).await?;
        let sink = file.as_mut().map_or(Sink::Plain(&mut stdout), Sink::Sparse);
        let sum = parcel::copy(&mut stream, sink, length, progress("exporting", length)).await?;
        std::io::Result::Ok((sum, parcel::hear::<Verdict>(&mut stream).await?))
    };
    let (sum, verdict) = tokio::select! {
        received = receive => received.map_err(cut_short).context("the export broke off")?,
        _ = tokio::signal::ctrl_c() => bail!("the export was interrupted"),
    };
    ensure!(
        verdict.map_err(|why| anyhow!(why))? == sum,
        "what arrived is not what the node sent; export it again"
    );
    if is_stdout {
        note(format_args!("sha256 {sum}"));
        return Ok(());
    }
    std::fs::rename(&draft.0, path).with_context(|| format!("cannot write {}", path.display()))?;
    // As `sha256sum` prints it, and checks it.
    output::line(format_args!("{sum}  {}", path.display()))
}

/// Opens a disk that nothing is writing to. While it is open, no QEMU can begin to.
fn open_at_rest(path: &Path) -> std::io::Result<std::fs::File> {
    /// A QEMU that writes locks the first of these bytes, and one that lets nobody else write locks the second.
    const QEMU_LOCKS: (i64, i64) = (101, 201);
    let is_device = path.metadata()?.file_type().is_block_device();
    let file =
        std::fs::File::options().read(true).custom_flags(if is_device { O_EXCL } else { 0 }).open(path)?;
    let byte =
        |l_start, kind| flock { l_type: kind as _, l_whence: SEEK_SET as _, l_start, l_len: 1, l_pid: 0 };
    // A file system without locks shows no writer, and keeps none out.
    let _ = fcntl(&file, FcntlArg::F_OFD_SETLK(&byte(QEMU_LOCKS.1, F_RDLCK)));
    let mut writer = byte(QEMU_LOCKS.0, F_WRLCK);
    if fcntl(&file, FcntlArg::F_OFD_GETLK(&mut writer)).is_ok() && i32::from(writer.l_type) != F_UNLCK {
        return Err(ErrorKind::ResourceBusy.into());
    }
    Ok(file)
}

/// Returns the file at its start, with its length, its SHA-256 and the size that a guest sees.
async fn examine(path: &Path) -> Result<(File, u64, String, ByteSize)> {
    let unreadable = |error: std::io::Error| match error.kind() {
        ErrorKind::ResourceBusy => bad_input(format!(
            "{} is in use by a running VM, or is mounted, so a copy would be torn; stop what uses it first",
            path.display()
        )),
        _ => bad_input(format!("cannot read {}: {error}", path.display())),
    };
    let mut file = open_at_rest(path).map_err(unreadable)?;
    let length = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let read_exact_at = |buffer: &mut [u8], offset| file.read_exact_at(buffer, offset);
    let classified =
        disk::classify(&disk::Source { length, read_exact_at: &read_exact_at }).map_err(unreadable)?;
    let (_, size) = classified.map_err(|why| bad_input(format!("{} {why}", path.display())))?;
    let mut file = File::from_std(file);
    file.rewind().await.map_err(unreadable)?;
    let sum =
        parcel::copy(&mut file, Sink::Plain(&mut tokio::io::sink()), length, progress("reading", length))
            .await
            .map_err(unreadable)?;
    file.rewind().await.map_err(unreadable)?;
    Ok((file, length, sum, size))
}

async fn import(client: &Client, args: &ImportArgs) -> Result<()> {
    let (name, (mut file, length, sum, own_size)) = (&args.name, examine(&args.file).await?);
    if args.sha256.as_ref().is_some_and(|given| !given.trim().eq_ignore_ascii_case(&sum)) {
        return Err(bad_input(format!(
            "{} has the SHA-256 {sum}, which is not the one given",
            args.file.display()
        )));
    }
    if args.size.is_some_and(|size| size < own_size) {
        return Err(bad_input(format!("the disk needs {own_size}; give at least that as --size")));
    }
    let (size, r#type) = (
        args.size.unwrap_or(own_size.round_up_to(ByteSize::MIB)),
        if args.share.is_some() { "volume/nfs" } else { "volume/file" },
    );
    let own_request = format!("import-{name}");
    let apply = async |node: Option<&Name>| {
        let mut volume = json!({"type": r#type, "name": name, "size": size, "image": {"sha256": sum}});
        if let Some(share) = &args.share {
            volume["share"] = json!(share);
        }
        let request = json!({"id": own_request, "annotations": {"nodeName": node}, "spec": [volume]});
        client.apply(&hostler_model::document::portable_json(&request), &ApplyOptions::default()).await
    };
    match client.get(VOLUMES, name).await {
        Err(error) if error.code() == Some(ErrorCode::NotFound) => drop(apply(args.node.as_ref()).await?),
        // An import that broke off goes on, and so does one that a request of the user's own has stated.
        Ok(view) if view.spec.get("image") == Some(&json!({"sha256": sum})) => {}
        Ok(_) => {
            bail!("there is a volume \"{name}\" already, and an import never overwrites; choose another name")
        }
        Err(error) => return Err(error.into()),
    }
    let view = client.get(VOLUMES, name).await?;
    if view.phase == Phase::Pending {
        bail!(
            "volume \"{name}\" has no place yet: {}\nrun this again once it has, or delete the volume",
            view.message
        );
    }
    match client.import(name).await {
        Err(ClientError::Refused(_)) if view.phase == Phase::Ready => {
            note("It has been imported before, and is left as it is.")
        }
        stream => {
            let (mut from_node, mut to_node) = tokio::io::split(stream?);
            let send = async {
                parcel::say(&mut to_node, &Header { length }).await?;
                let sent =
                    parcel::copy(&mut file, Sink::Plain(&mut to_node), length, progress("importing", length))
                        .await?;
                parcel::say(
                    &mut to_node,
                    &if sent == sum {
                        Verdict::Ok(sent)
                    } else {
                        Err("the file has changed while it was read".to_owned())
                    },
                )
                .await?;
                std::future::pending().await
            };
            let verdict = tokio::select! {
                biased;
                verdict = parcel::hear::<Verdict>(&mut from_node) => verdict,
                broken = send => broken,
            };
            let remedy = "run this again, or delete the volume";
            verdict
                .map_err(|error| cut_short(error).to_string())
                .flatten()
                .map_err(|why| anyhow!("the import broke off: {}; {remedy}", printable(&why)))?;
        }
    }
    let change =
        Change { kind: VOLUMES, id: view.id.parse().ok(), name: name.clone(), action: Action::Created };
    wait::until_done(client, &[change], args.timeout).await?;
    // `--node` says where it begins, and must not keep a drain from moving it later.
    if args.node.is_some()
        && view.phase != Phase::Ready
        && view.request.is_some_and(|owner| owner.as_str() == own_request)
    {
        apply(None).await?;
    }
    output::line(format_args!("volume/{name} imported, sha256 {sum}"))
}
