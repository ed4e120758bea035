//! Snapshots inside the file of a volume.

use hostler_model::assigned::{Verb, Volume};

use super::Folder;
use crate::Fault;

impl Folder {
    pub fn has_snapshot(&self, volume: &Volume, name: &str) -> Result<bool, Fault> {
        let path = self.path_of(volume);
        let said = self.run_on(
            &path,
            self.qemu_img(["info", "--force-share", "--output=json", "-f", "qcow2"]).arg(&path),
        )?;
        let info: serde_json::Value = serde_json::from_slice(&said).map_err(Fault::passing)?;
        Ok(info["snapshots"].as_array().into_iter().flatten().any(|snapshot| snapshot["name"] == name))
    }

    pub fn snapshot(&self, volume: &Volume, verb: Verb, name: &str) -> Result<(), Fault> {
        let flag = match verb {
            Verb::Take => "-c",
            Verb::Revert => "-a",
            Verb::Delete => "-d",
        };
        // No bitmap would record what a revert changes, and qemu-img refuses to revert a file that has one.
        if verb == Verb::Revert {
            self.remove_bitmaps(volume, |_| true)?;
        }
        let path = self.path_of(volume);
        // This command has no other way to be told the format.
        let image = format!(
            "driver=qcow2,file.driver=file,file.filename={}",
            path.to_string_lossy().replace(',', ",,")
        );
        self.run_on(&path, &mut self.qemu_img(["snapshot", flag, name, "--image-opts", &image])).map(drop)
    }
}
