//! Makes a volume from a disk on this machine. Both ends sum what passes, and the copy counts only if the sums agree.

use std::fmt::Display;
use std::io::{self, ErrorKind, SeekFrom};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hostler_api::parcel::{self, Sink};
use hostler_api::wire::{Action, ApplyOptions, Change, Collection, ErrorCode, Phase, View};
use hostler_image::Slice;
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
/// Unless it is given a size, a packed disk may be this many times as large as its file, or else as large as `LEAST_ROOM`.
const MOST_EXPANSION: u64 = 200;
const LEAST_ROOM: ByteSize = ByteSize::gib(2);

/// A disk that has been opened, checked and summed. While it is open, no QEMU can begin to write to it.
pub struct Disk {
    file: Slice,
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
pub(super) fn open_at_rest(path: &Path) -> io::Result<Slice> {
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
    Slice::whole(file)
}

/// For `map_err`. What is wrong with a file's content continues a sentence that begins with its title.
pub(super) fn unreadable(title: impl Display) -> impl Fn(io::Error) -> anyhow::Error {
    move |error| match error.kind() {
        ErrorKind::ResourceBusy => bad_input(format!(
            "{title} is in use by a running VM, or is mounted, so a copy would be torn; stop what uses it first"
        )),
        ErrorKind::InvalidData => bad_input(format!("{title} {error}")),
        _ => bad_input(format!("cannot read {title}: {error}")),
    }
}

/// Reads a whole file into `to`, and returns its SHA-256.
pub(super) async fn copy(
    from: &Slice,
    to: &mut (dyn AsyncWrite + Unpin + Send),
    doing: &'static str,
    frontend: &dyn Frontend,
) -> io::Result<String> {
    let mut progress = frontend.follow_copy(doing, from.length);
    let mut file = File::from_std(from.file.try_clone()?);
    file.seek(SeekFrom::Start(from.offset)).await?;
    parcel::copy(&mut file, Sink::Plain(to), from.length, |done| {
        progress(done);
        Ok(())
    })
    .await
}

impl Disk {
    /// A packed disk is refused unless it fits in `room`.
    pub async fn open(path: &Path, room: Option<ByteSize>, frontend: &dyn Frontend) -> Result<Self> {
        let title = path.display().to_string();
        Self::of(open_at_rest(path).map_err(unreadable(&title))?, &title, room, frontend).await
    }

    pub(super) async fn of(
        file: Slice,
        title: &str,
        room: Option<ByteSize>,
        frontend: &dyn Frontend,
    ) -> Result<Self> {
        let room = room.unwrap_or(
            ByteSize(file.length.saturating_mul(MOST_EXPANSION)).max(LEAST_ROOM).round_up_to(ByteSize::MIB),
        );
        let size = hostler_image::disk_size(file.clone(), room).map_err(unreadable(title))?;
        let sha256 =
            copy(&file, &mut tokio::io::sink(), "reading", frontend).await.map_err(unreadable(title))?;
        Ok(Self { file, sha256, size })
    }

    /// Whether there is a volume of this name for this very disk. One for another disk is an error.
    pub(super) async fn has_volume(&self, client: &Client, name: &Name) -> Result<bool> {
        match client.get(VOLUMES, name).await {
            Err(error) if error.code() == Some(ErrorCode::NotFound) => Ok(false),
            Ok(view) if view.spec.get("image") == Some(&json!({"sha256": self.sha256})) => Ok(true),
            Ok(_) => bail!(
                "there is a volume \"{name}\" already, and an import never overwrites; choose another name"
            ),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends the disk to the node of its volume, unless that is made already. Returns the volume as it was before.
    pub(super) async fn send_to(
        &mut self,
        client: &Client,
        name: &Name,
        frontend: &dyn Frontend,
    ) -> Result<View> {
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
            stream => self.upload(stream?, frontend).await?,
        }
        Ok(view)
    }

    async fn upload(&mut self, stream: Stream, frontend: &dyn Frontend) -> Result<()> {
        let fill = async |to_node: &mut tokio::io::WriteHalf<Stream>| {
            let sent = copy(&self.file, to_node, "importing", frontend).await?;
            Ok(if sent == self.sha256 {
                Ok(sent)
            } else {
                Err("the file has changed while it was read".to_owned())
            })
        };
        let verdict = parcel::deliver(stream, self.file.length, fill).await;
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
        // An import that broke off goes on, and so does one that a request of the user's own has stated.
        if !disk.has_volume(client, name).await? {
            self.apply(client, disk, self.node).await?;
        }
        let view = disk.send_to(client, name, frontend).await?;
        let change = Change {
            project: view.project.clone().unwrap_or_default(),
            kind: VOLUMES,
            id: view.id.parse().ok(),
            name: name.clone(),
            action: Action::Created,
        };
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
