//! A volume's way out of the cluster, and an image's way in.

use std::io;
use std::os::unix::fs::MetadataExt;

use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_drivers::Fault;
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Share, Volume};
use hostler_model::kinds::Checksum;
use hostler_model::value::ByteSize;
use tokio::io::AsyncWriteExt;

use super::Line;
use crate::daemon::Services;
use crate::download::{Draft, check_room};
use crate::probe::blocking;

/// It takes no lock, so that a slow client keeps no VM from starting. The copy is then void, and the verdict says so.
pub(super) async fn export(
    line: &Line,
    host: &Services,
    volume: Volume,
    share: Option<Share>,
) -> Result<(), Fault> {
    let pool =
        share.map_or_else(|| host.setup.local_pool(), |share| Pool::on_share(&share, host.setup.account));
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
    let (account, path) = (host.setup.account, pool.path_of(&volume));
    blocking(move || account.check_whole(&path)).await?;
    let mut stream = line.open().await?;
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

/// The image lands in the cache only if it has the checksum that its volume states.
pub(super) async fn import(line: &Line, host: &Services, checksum: &Checksum) -> Result<(), Fault> {
    let Checksum::Sha256(expected) = checksum else {
        return Err(Fault::lasting("an upload is checked by its `sha256`; state that"));
    };
    let (cache, path) = (&host.images.cache, host.images.cache.join(checksum.file_name()));
    let (draft, mut file) = Draft::new(cache, &path, ByteSize(0), 0o600)?;
    let mut stream = line.open().await?;
    let receive = async {
        // `qemu-img` reads it as QEMU's user.
        std::os::unix::fs::chown(&draft.0, Some(host.setup.account.uid.as_raw()), None)?;
        let Header { length } = parcel::hear(&mut stream).await?;
        let go_on = |_| check_room(cache, ByteSize(0)).map_err(io::Error::other);
        let sum = parcel::copy(&mut stream, Sink::Sparse(&mut file), length, go_on).await?;
        parcel::hear::<Verdict>(&mut stream).await?.map_err(io::Error::other)?;
        if sum != *expected {
            return Err(io::Error::other(format!("what arrived has the checksum {sum}, not {expected}")));
        }
        std::fs::rename(&draft.0, &path).map(|()| sum)
    };
    let verdict: Verdict = receive.await.map_err(|error| error.to_string());
    drop((draft, file));
    drop(parcel::say(&mut stream, &verdict).await);
    // Closing over what the client is still sending would reset the connection before the verdict is read.
    drop(
        tokio::time::timeout(
            std::time::Duration::from_secs(10),
            tokio::io::copy(&mut stream, &mut tokio::io::sink()),
        )
        .await,
    );
    Ok(())
}
