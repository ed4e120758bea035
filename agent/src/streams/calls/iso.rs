//! Puts ISOs into the node's image folder, and takes them out. No other file there is touched, since it may be a disk.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hostler_api::parcel::{self, Sink};
use hostler_drivers::Fault;
use hostler_drivers::volume::{ImageFolders, is_iso};
use hostler_model::kinds::Image;
use hostler_model::value::ByteSize;

use super::Caller;
use super::volume::{answer_with, take_in};
use crate::stored::image_cache::new_draft;

/// The folder within the image folder that holds what is still arriving.
const DRAFTS: &str = ".uploads";

/// The places where the node would look for the file, in order.
fn places(images: &ImageFolders, file: &str) -> Result<Vec<PathBuf>, Fault> {
    if !Image::is_iso_name(file) {
        return Err(Fault::lasting("that is not the name of an ISO"));
    }
    Ok(images.named.iter().map(|folder| folder.join(file)).collect())
}

async fn sum_of(path: &Path) -> io::Result<String> {
    let mut file = tokio::fs::File::open(path).await?;
    let length = file.metadata().await?.len();
    parcel::copy(&mut file, Sink::Plain(&mut tokio::io::sink()), length, |_| Ok(())).await
}

/// A file of that name is never replaced, since a guest may be reading it. One with the same content counts as uploaded.
pub(super) async fn upload(caller: &Caller, images: &ImageFolders, file: &str) -> Result<(), Fault> {
    let places = places(images, file)?;
    let path = places.first().ok_or_else(|| Fault::lasting("the node has no image folder"))?;
    let drafts = path.with_file_name(DRAFTS);
    let (mut content, draft) = new_draft(&drafts, ByteSize(0), 0o600)?;
    let mut stream = caller.open().await?;
    let receive = async {
        let sum = take_in(&mut stream, &mut content, &drafts).await?;
        if !is_iso(&File::open(&draft)?) {
            return Err(io::Error::other("it is no ISO; a disk is uploaded as a volume"));
        }
        match places.iter().find(|place| place.is_file()) {
            Some(old) if sum_of(old).await? == sum => {}
            Some(_) => {
                return Err(io::Error::other("the node has another file of this name; delete that first"));
            }
            None => {
                fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
                draft.persist_noclobber(path)?;
            }
        }
        Ok(sum)
    };
    let received = receive.await;
    drop(content);
    answer_with(stream, received).await;
    Ok(())
}

pub(super) fn delete(images: &ImageFolders, file: &str) -> Result<(), Fault> {
    for path in places(images, file)?.into_iter().filter(|place| place.is_file()) {
        if !is_iso(&File::open(&path).map_err(Fault::passing)?) {
            return Err(Fault::lasting(format!("{} is no ISO, so it is left as it is", path.display())));
        }
        fs::remove_file(&path)
            .map_err(|error| Fault::passing(format!("cannot delete {}: {error}", path.display())))?;
    }
    Ok(())
}
