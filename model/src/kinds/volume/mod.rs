//! Volumes: the disks of VMs.

mod checksum;
mod download;
mod image;
mod location;

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub use checksum::{Checksum, ChecksumLine};
pub(super) use download::KEYS as DOWNLOAD_KEYS;
pub use download::{Download, Login, public_url};
pub(super) use image::read as read_image;
pub use image::{BackupImage, Image, VolumeImage};
pub use location::Location;
pub(crate) use location::as_share;

use super::{IDENTITY, Objection, Type};
use crate::capability::{Capabilities, Capability};
use crate::document::Node;
use crate::fields::Shape::{Either, Flag, Integer, Map, Size, Text, Word};
use crate::fields::{self, Fields, Object, Origin, Table, Written, field, keys_of};
use crate::problem::Problem;
use crate::value::{ByteSize, Id, Reference};

const SIZE: RangeInclusive<ByteSize> = ByteSize::KIB..=ByteSize::gib(1 << 20);
const IOPS: RangeInclusive<u32> = 1..=100_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume<S = Id> {
    #[serde(flatten)]
    pub location: Location<S>,
    pub size: ByteSize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Refuses deletion, and a revert to a snapshot.
    pub protect: bool,
    /// The most reads and writes that its guest may make in a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iops: Option<u32>,
}

pub(crate) const KEYS: Table = keys_of!(Volume {
    location: [],
    size: [field("size", Size, "What the guest sees. The file grows as it is written.").required()],
    image: [field(
        "image",
        Either(&[Text, Map(&[download::KEYS]), Map(&[image::BACKUP_KEYS]), Map(&[image::VOLUME_KEYS])]),
        "A file name in the node's image folders, a URL and its checksum, a disk of a backup, or another volume.",
    )],
    protect: [field("protect", Flag, "Refuses deletion, and a revert to a snapshot.")],
    iops: [field("iops", Integer, "The most reads and writes in a second. The default is no limit.")],
});

pub(crate) const SHARED_KEYS: Table = &[field("share", Text, "Optional while there is one share.")];

const INLINE_KEYS: Table = &[
    field("type", Word(&["volume/file", "volume/nfs"], &["volume"]), "`volume/file` by default."),
    field("status", Word(&["allocated"], &[]), "The desired state.").or(&["state"]),
];

/// The keys of a volume that is declared inside its VM.
pub(crate) const INLINE_TABLES: &[Table] = &[IDENTITY, INLINE_KEYS, KEYS, SHARED_KEYS];

impl Volume<Option<Reference>> {
    /// `share` is what the key `share` or a dependency names.
    pub(crate) fn read(
        fields: &Fields<'_>,
        r#type: Type,
        share: Option<Reference>,
        origin: &Origin,
    ) -> fields::Result<Self> {
        if r#type == Type::FileVolume && share.is_some() {
            let message =
                "a volume/file lives on its node and uses nothing; remove this, or use `type: volume/nfs`";
            return Err(Problem::at(origin.position_of("share"), message));
        }
        Ok(Self {
            location: if r#type == Type::FileVolume { Location::Local } else { Location::Share(share) },
            size: fields.need("size")?.size("size", SIZE)?.round_up_to(ByteSize::KIB),
            image: fields.read("image", image::read)?,
            protect: fields.read("protect", Node::flag)?.unwrap_or_default(),
            iops: fields.read("iops", |node| node.integer("iops", IOPS))?,
        })
    }
}

impl<S> Volume<S> {
    pub(super) fn write(&self, object: Object) -> Object
    where
        S: Written,
    {
        let Self { location, size, image, protect, iops } = self;
        let object = object.with("size", size).with("image", image);
        let object = match location {
            Location::Local => object,
            Location::Share(share) => object.with("share", share),
        };
        object.with("protect", protect).with("iops", iops)
    }

    pub(super) fn resolve<T, E>(
        &self,
        resolve_share: impl FnOnce(&S) -> Result<T, E>,
    ) -> Result<Volume<T>, E> {
        let location = match &self.location {
            Location::Local => Location::Local,
            Location::Share(share) => Location::Share(resolve_share(share)?),
        };
        Ok(Volume {
            location,
            size: self.size,
            image: self.image.clone(),
            protect: self.protect,
            iops: self.iops,
        })
    }
}

impl Volume {
    /// The image that a node has to fetch in order to make the volume.
    pub fn download(&self) -> Option<&Download> {
        match &self.image {
            Some(Image::Url(download)) if !download.is_upload() => Some(download),
            Some(Image::Url(_) | Image::Named(_) | Image::Backup(_) | Image::Volume(_)) | None => None,
        }
    }

    /// `image` matters only when a volume is made, so a volume that has been made, or that waits for an import or a
    /// restore, keeps the image that it has. Returns whether the request named another.
    pub fn keep_unstated(&mut self, old: &Self, is_made: bool) -> bool {
        let is_import = matches!(&old.image, Some(Image::Url(image)) if image.is_upload());
        let is_restore = |image: &Option<Image>| matches!(image, Some(Image::Backup(_)));
        let keeps_image = is_made
            || (is_import && self.image.is_none())
            || (is_restore(&old.image) && !is_restore(&self.image));
        if !keeps_image || Image::is_same(old.image.as_ref(), self.image.as_ref()) {
            return false;
        }
        std::mem::replace(&mut self.image, old.image.clone()).is_some()
    }

    pub(super) fn check_edit(&self, new: &Self, title: &dyn Display) -> Result<(), Objection> {
        let Self { location, size, image: _, protect: _, iops: _ } = self;
        let (was, is) = (location.r#type(), new.location.r#type());
        let (key, change) = if was != is {
            ("type", format!("changing its type from {was} to {is}"))
        } else if *location != new.location {
            ("share", "changing its share".to_owned())
        } else if new.size < *size {
            ("size", format!("shrinking it from {size} to {}", new.size))
        } else {
            return Ok(());
        };
        let remedy = "use a new name for a new disk, or delete this one first";
        Err((key, format!("{change} would make {title} another disk; {remedy}")))
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let Self { location: Location::Local | Location::Share(_), size: _, image, protect: _, iops } = self;
        Capability::Backups.when(matches!(image, Some(Image::Backup(_))))
            | Capability::Guests.when(iops.is_some())
            | Capability::Copies.when(matches!(image, Some(Image::Volume(_))))
            | self.download().map_or(Capabilities::NONE, Download::capabilities)
    }
}
