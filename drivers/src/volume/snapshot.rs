//! Snapshots inside the file of a volume.

use std::path::Path;
use std::process::Stdio;

use hostler_model::assigned::{Verb, Volume};

use super::Pool;
use crate::Fault;

impl Pool {
    /// As the file itself has it, whether or not a QEMU has it open.
    pub fn has_snapshot(&self, volume: &Volume, name: &str) -> Result<bool, Fault> {
        let said = self.qemu_img(
            &["info", "--force-share", "--output=json", "-f", "qcow2"],
            &self.path_of(volume),
            None,
            Stdio::null(),
        )?;
        let info: serde_json::Value = serde_json::from_slice(&said).map_err(Fault::passing)?;
        Ok(info["snapshots"].as_array().into_iter().flatten().any(|snapshot| snapshot["name"] == name))
    }

    /// For a volume that no QEMU has open.
    pub fn snapshot(&self, volume: &Volume, verb: Verb, name: &str) -> Result<(), Fault> {
        let flag = match verb {
            Verb::Take => "-c",
            Verb::Revert => "-a",
            Verb::Delete => "-d",
        };
        // This command has no other way to be told the format.
        let image = format!(
            "driver=qcow2,file.driver=file,file.filename={}",
            self.path_of(volume).to_string_lossy().replace(',', ",,")
        );
        self.qemu_img(&["snapshot", flag, name, "--image-opts"], Path::new(&image), None, Stdio::null())
            .map(drop)
    }
}
