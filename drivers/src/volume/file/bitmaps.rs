//! The dirty bitmaps of a volume that no QEMU has open.

use hostler_model::assigned::Volume;
use serde_json::Value;

use super::Folder;
use crate::{Bitmap, Fault};

impl Folder {
    /// Hostler's own.
    pub fn bitmaps(&self, volume: &Volume) -> Result<Vec<Bitmap>, Fault> {
        let path = self.path_of(volume);
        let said = self.run_on(&path, self.qemu_img(["info", "--output=json", "-f", "qcow2"]).arg(&path))?;
        let info: Value = serde_json::from_slice(&said).map_err(Fault::passing)?;
        let read = |bitmap: &Value| {
            let name = bitmap["name"].as_str().filter(|name| Bitmap::is_ours(name))?;
            Some(Bitmap { name: name.to_owned(), is_sound: bitmap["flags"] == serde_json::json!(["auto"]) })
        };
        Ok(info["format-specific"]["data"]["bitmaps"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(read)
            .collect())
    }

    fn edit_bitmap(&self, volume: &Volume, operation: &str, name: &str) -> Result<(), Fault> {
        let path = self.path_of(volume);
        self.run_on(&path, self.qemu_img(["bitmap", operation, "-f", "qcow2"]).arg(&path).arg(name)).map(drop)
    }

    pub fn add_bitmap(&self, volume: &Volume, name: &str) -> Result<(), Fault> {
        self.edit_bitmap(volume, "--add", name)
    }

    pub fn remove_bitmaps(&self, volume: &Volume, is_meant: impl Fn(&Bitmap) -> bool) -> Result<(), Fault> {
        let mut meant = self.bitmaps(volume)?.into_iter().filter(is_meant);
        meant.try_for_each(|bitmap| self.edit_bitmap(volume, "--remove", &bitmap.name))
    }
}
