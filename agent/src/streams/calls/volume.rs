//! Exports a volume to a client, and imports an image from one.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_client::Stream;
use hostler_drivers::Fault;
use hostler_drivers::volume::{Pool, snapshot_name};
use hostler_model::assigned::Volume;
use hostler_model::kinds::Checksum;
use hostler_model::value::ByteSize;
use tokio::io::AsyncWriteExt;

use super::Caller;
use crate::services::Services;
use crate::stored::image_cache::{check_room, new_draft};
use crate::threads::blocking;

/// An export takes no lock, so that a slow client keeps no VM from starting. If a VM does start, the verdict says that
/// the copy is void.
pub(super) async fn export(
    caller: &Caller,
    services: &Services,
    pool: Pool,
    volume: Volume,
) -> Result<(), Fault> {
    let look = async || {
        let (pool, volume) = (pool.clone(), volume.clone());
        blocking(move || {
            let file = pool.open(&volume, false)?;
            let found = file.metadata().map_err(Fault::passing)?;
            Ok((file, (found.len(), found.mtime(), found.mtime_nsec())))
        })
        .await
    };
    let (file, before) = look().await?;
    let (account, source) = (services.setup.account, pool.source_of(&volume));
    blocking(move || source.check_whole(account)).await?;
    let mut stream = caller.open().await?;
    let send = async {
        parcel::say(&mut stream, &Header { length: before.0 }).await?;
        let sum = parcel::copy(
            &mut tokio::fs::File::from_std(file),
            Sink::Plain(&mut stream),
            before.0,
            |_| Ok(()),
        )
        .await?;
        let verdict: Verdict = match look().await {
            Ok((_, after)) if after == before => Ok(sum),
            _ => Err("the volume was used meanwhile; keep its VM stopped, and export it again".to_owned()),
        };
        parcel::say(&mut stream, &verdict).await?;
        stream.shutdown().await
    };
    drop(send.await);
    Ok(())
}

/// The snapshot is first written to a file of its own in the cache, since its length has to be sent first.
pub(super) async fn export_snapshot(
    caller: &Caller,
    services: &Services,
    pool: Pool,
    volume: Volume,
    tag: u64,
) -> Result<(), Fault> {
    let (of_pool, of_volume) = (pool.clone(), volume.clone());
    let (mut file, draft) =
        new_draft(&services.images.cache, blocking(move || of_pool.allocated(&of_volume)).await?, 0o600)?;
    std::os::unix::fs::chown(&draft, Some(services.setup.account.uid.as_raw()), None)
        .map_err(Fault::passing)?;
    let mut stream = caller.open().await?;
    let extracted = blocking(move || pool.extract(&volume, &snapshot_name(tag), &draft)).await;
    let send = async {
        let length = if extracted.is_ok() { file.metadata().await?.len() } else { 0 };
        parcel::say(&mut stream, &Header { length }).await?;
        let sum = parcel::copy(&mut file, Sink::Plain(&mut stream), length, |_| Ok(())).await?;
        let verdict: Verdict = extracted.map(|()| sum).map_err(|fault| fault.message);
        parcel::say(&mut stream, &verdict).await?;
        stream.shutdown().await
    };
    drop(send.await);
    Ok(())
}

/// The image lands in the cache only if it has the checksum that its volume states.
pub(super) async fn import(caller: &Caller, services: &Services, checksum: &Checksum) -> Result<(), Fault> {
    let Checksum::Sha256(expected) = checksum else {
        return Err(Fault::lasting("an upload is checked by its `sha256`; state that"));
    };
    let cache = &services.images.cache;
    let path = services.images.cache.join(checksum.file_name());
    let (mut file, draft) = new_draft(cache, ByteSize(0), 0o600)?;
    let mut stream = caller.open().await?;
    let receive = async {
        // `qemu-img` reads it as QEMU's user.
        std::os::unix::fs::chown(&draft, Some(services.setup.account.uid.as_raw()), None)?;
        let sum = take_in(&mut stream, &mut file, cache).await?;
        if sum != *expected {
            return Err(io::Error::other(format!("what arrived has the checksum {sum}, not {expected}")));
        }
        draft.persist(&path)?;
        Ok(sum)
    };
    let received = receive.await;
    drop(file);
    answer_with(stream, received).await;
    Ok(())
}

/// Receives a parcel into a file in `folder`, for as long as that has room. Returns its SHA-256.
pub(super) async fn take_in(
    stream: &mut Stream,
    file: &mut tokio::fs::File,
    folder: &Path,
) -> io::Result<String> {
    let Header { length } = parcel::hear(stream).await?;
    let go_on = |_| check_room(folder, ByteSize(0)).map_err(io::Error::other);
    let sum = parcel::copy(stream, Sink::Sparse(file), length, go_on).await?;
    if parcel::hear::<Verdict>(stream).await?.map_err(io::Error::other)? != sum {
        return Err(io::Error::other("what arrived is not what was sent"));
    }
    Ok(sum)
}

pub(super) async fn answer_with(mut stream: Stream, received: io::Result<String>) {
    let verdict: Verdict = received.map_err(|error| error.to_string());
    drop(parcel::say(&mut stream, &verdict).await);
    // Closing over what the client is still sending would reset the connection before the verdict is read.
    drop(
        tokio::time::timeout(
            std::time::Duration::from_secs(10),
            tokio::io::copy(&mut stream, &mut tokio::io::sink()),
        )
        .await,
    );
}
