//! Sends an ISO on this machine to the image folders of nodes.

use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use hostler_api::parcel;
use hostler_image::Slice;
use hostler_model::disk::{OPTICAL_MAGIC, is_optical};
use hostler_model::value::Name;

use super::import::{copy, open_at_rest, unreadable};
use crate::error::{bad_input, cut_short};
use crate::{Client, Frontend, Stream};

pub struct Iso(Slice);

impl Iso {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, mut head) =
            (open_at_rest(path).map_err(unreadable(path.display()))?, vec![0; OPTICAL_MAGIC.end]);
        if file.file.read_exact_at(&mut head, 0).is_err() || !is_optical(&head) {
            return Err(bad_input(format!(
                "{} is no ISO; `hostler volume import` takes a disk",
                path.display()
            )));
        }
        Ok(Self(file))
    }

    /// Returns the file's SHA-256.
    pub async fn send(
        &self,
        client: &Client,
        node: &Name,
        name: &str,
        frontend: &dyn Frontend,
    ) -> Result<String> {
        let fill = async |to_node: &mut tokio::io::WriteHalf<Stream>| {
            copy(&self.0, to_node, "uploading", frontend).await.map(Ok)
        };
        let verdict = parcel::deliver(client.upload_iso(node, name).await?, self.0.length, fill).await;
        verdict
            .map_err(|error| cut_short(error).to_string())
            .flatten()
            .map_err(|why| anyhow!("the upload to {node} has failed: {why}"))
    }
}
