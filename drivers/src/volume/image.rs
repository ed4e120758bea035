//! Finds images, and checks their header.
//!
//! `qemu-img` is never asked what a file is: it is told, and only after this has found no reference to another file.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use hostler_model::disk_header::{LARGEST_CLUSTER, classify};
use hostler_model::problem::{list, nearest};
use hostler_model::resource;
use hostler_model::value::ByteSize;
use nix::libc::O_NONBLOCK;

use crate::Fault;

/// How many image names a node reports.
const LISTED: usize = 1000;

/// An open image that has passed the checks.
pub(super) struct Image {
    pub file: File,
    /// As `qemu-img` spells it.
    pub format: &'static str,
    pub size: ByteSize,
}

/// The folders that images may come from.
#[derive(Clone, Debug, Default)]
pub struct ImageFolders {
    /// Searched in order for an image by name.
    pub named: Vec<PathBuf>,
    /// Holds the images that have been downloaded and verified.
    pub cache: PathBuf,
}

impl ImageFolders {
    pub fn names(&self) -> BTreeSet<String> {
        let entries = self.named.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        let names = entries
            .filter(|entry| entry.path().is_file())
            .filter_map(|entry| entry.file_name().into_string().ok());
        names
            .filter(|name| resource::Image::is_file_name(name))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .take(LISTED)
            .collect()
    }

    pub(super) fn open(&self, image: &resource::Image) -> Result<Image, Fault> {
        let paths = match image {
            resource::Image::Named(name) if !resource::Image::is_file_name(name) => {
                return Err(Fault::lasting(format!("the image {name:?} is not a plain file name")));
            }
            resource::Image::Named(name) => self.named.iter().map(|folder| folder.join(name)).collect(),
            resource::Image::Url(download) => vec![self.cache.join(download.checksum.file_name())],
        };
        for path in paths {
            // Without O_NONBLOCK, opening a FIFO would wait for ever.
            match OpenOptions::new().read(true).custom_flags(O_NONBLOCK).open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => {
                    let cannot_read =
                        |error| Fault::passing(format!("cannot read the image {image}: {error}"));
                    let checked = opened.and_then(inspect).map_err(cannot_read)?;
                    return checked.map_err(|why| Fault::lasting(format!("the image {image} {why}")));
                }
            }
        }
        let folders = list(self.named.iter().map(|folder| folder.display()));
        Err(match image {
            resource::Image::Named(name) => {
                let names = self.names();
                let similar = nearest(name, names.iter().map(String::as_str));
                let remedy =
                    similar.map_or("copy it there".to_owned(), |name| format!("did you mean {name}?"));
                Fault::lasting(format!(
                    "the image {name} is not in this node's image folders ({folders}); {remedy}"
                ))
            }
            resource::Image::Url(_) => Fault::passing(format!("the image {image} has left the node's cache")),
        })
    }
}

/// The inner error continues the sentence "the image …".
fn inspect(file: File) -> io::Result<Result<Image, String>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(Err("is not a regular file".to_owned()));
    }
    let mut head = Vec::new();
    (&file).take(LARGEST_CLUSTER).read_to_end(&mut head)?;
    Ok(classify(&head, metadata.len()).map(|(format, size)| Image { file, format, size }))
}
