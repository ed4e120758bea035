//! Makes a volume from a disk on this machine. Both ends sum what passes, and the copy counts only if the sums agree.

use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_api::wire::{Action, ApplyOptions, Change, Collection, ErrorCode, Phase};
use hostler_model::disk;
use hostler_model::kinds::Kind;
use hostler_model::value::{ByteSize, Name};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_RDLCK, F_UNLCK, F_WRLCK, O_EXCL, SEEK_SET, flock};
use serde_json::json;
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWrite};

use super::changes;
use crate::error::{bad_input, cut_short};
use crate::{Client, ClientError, Frontend, Stream};

const VOLUMES: Collection = Collection::Resources(Kind::Volume);

/// A disk that has been opened, checked and summed. While it is open, no QEMU can begin to write to it.
pub struct Disk {
    file: File,
    length: u64,
    pub sha256: String,
    /// The size that a guest sees.
    pub size: ByteSize,
}

pub struct Import<'a> {
    pub name: &'a Name,
    pub size: ByteSize,
    /// The node that the volume begins on.
    pub node: Option<&'a Name>,
    pub share: Option<&'a Name>,
    /// How long the node has to make the volume, once it has the file.
    pub timeout: Duration,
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

/// Reads a whole file into `to`, and returns its SHA-256.
async fn copy(
    file: &mut File,
    length: u64,
    to: &mut (dyn AsyncWrite + Unpin + Send),
    doing: &'static str,
    frontend: &dyn Frontend,
) -> io::Result<String> {
    let mut progress = frontend.follow_copy(doing, length);
    file.rewind().await?;
    parcel::copy(file, Sink::Plain(to), length, |done| {
        progress(done);
        Ok(())
    })
    .await
}

impl Disk {
    pub async fn open(path: &Path, frontend: &dyn Frontend) -> Result<Self> {
        let unreadable = |error: io::Error| match error.kind() {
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
        let sha256 =
            copy(&mut file, length, &mut tokio::io::sink(), "reading", frontend).await.map_err(unreadable)?;
        Ok(Self { file, length, sha256, size })
    }

    async fn upload(&mut self, stream: Stream, frontend: &dyn Frontend) -> Result<()> {
        let (mut from_node, mut to_node) = tokio::io::split(stream);
        let send = async {
            parcel::say(&mut to_node, &Header { length: self.length }).await?;
            let sent = copy(&mut self.file, self.length, &mut to_node, "importing", frontend).await?;
            let verdict: Verdict = if sent == self.sha256 {
                Ok(sent)
            } else {
                Err("the file has changed while it was read".to_owned())
            };
            parcel::say(&mut to_node, &verdict).await?;
            std::future::pending().await
        };
        // The node's verdict may come early, as when its disk is full.
        let verdict = tokio::select! {
            biased;
            verdict = parcel::hear::<Verdict>(&mut from_node) => verdict,
            broken = send => broken,
        };
        match verdict.map_err(|error| cut_short(error).to_string()).flatten() {
            Ok(_) => Ok(()),
            Err(why) => Err(anyhow!("the import broke off: {why}; run this again, or delete the volume")),
        }
    }
}

impl Import<'_> {
    /// It can be run again after any failure.
    pub async fn run(&self, client: &Client, disk: &mut Disk, frontend: &dyn Frontend) -> Result<()> {
        let name = self.name;
        match client.get(VOLUMES, name).await {
            Err(error) if error.code() == Some(ErrorCode::NotFound) => {
                self.apply(client, disk, self.node).await?
            }
            // An import that broke off goes on, and so does one that a request of the user's own has stated.
            Ok(view) if view.spec.get("image") == Some(&json!({"sha256": disk.sha256})) => {}
            Ok(_) => bail!(
                "there is a volume \"{name}\" already, and an import never overwrites; choose another name"
            ),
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
                frontend.say("It has been imported before, and is left as it is.");
            }
            stream => disk.upload(stream?, frontend).await?,
        }
        let change =
            Change { kind: VOLUMES, id: view.id.parse().ok(), name: name.clone(), action: Action::Created };
        changes::until_done(client, &[change], self.timeout, frontend).await?;
        // The node says only where the volume begins, and must not keep a drain from moving it later.
        let is_own = view.request.is_some_and(|owner| owner.as_str() == self.request_id());
        if self.node.is_some() && view.phase != Phase::Ready && is_own {
            self.apply(client, disk, None).await?;
        }
        Ok(())
    }

    fn request_id(&self) -> String {
        format!("import-{}", self.name)
    }

    async fn apply(&self, client: &Client, disk: &Disk, node: Option<&Name>) -> Result<()> {
        let r#type = if self.share.is_some() { "volume/nfs" } else { "volume/file" };
        let mut volume =
            json!({"type": r#type, "name": self.name, "size": self.size, "image": {"sha256": disk.sha256}});
        if let Some(share) = self.share {
            volume["share"] = json!(share);
        }
        let request = json!({"id": self.request_id(), "annotations": {"nodeName": node}, "spec": [volume]});
        client.apply(&hostler_model::document::portable_json(&request), &ApplyOptions::default()).await?;
        Ok(())
    }
}
