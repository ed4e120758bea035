//! Converts an image into the draft of a volume.
//!
//! Where the pool can share blocks with the cache, the image is converted once, and each volume is a reflink of that. Such a
//! volume still depends on no other file.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Output;

use hostler_model::assigned::Volume;
use hostler_model::disk::Format;
use hostler_model::value::ByteSize;
use rustix::fs::ioctl_ficlone;

use super::{Folder, failed, remove};
use crate::Fault;
use crate::volume::image::{self, Derived, Image, limited_qemu_img, run_confined};

/// The name under which `qemu-img` opens a file that it is given as its standard input.
const INPUT: &str = "/proc/self/fd/0";
/// The exit status of `qemu-img check`.
const CHECK_FOUND_CORRUPTION: i32 = 2;

/// They state the format, so that `qemu-img` probes nothing.
fn input_options(format: Format) -> [String; 2] {
    let driver = match format {
        Format::Raw => "raw",
        Format::Qcow2 => "qcow2",
        Format::Vmdk => "vmdk,backing=",
        // QEMU would otherwise round the size of some VHDs to whole cylinders.
        Format::Vhd => "vpc,force_size_calc=current_size",
        Format::Vhdx => "vhdx",
        Format::Vdi => "vdi",
    };
    ["--image-opts".to_owned(), format!("driver={driver},file.driver=file,file.filename={INPUT}")]
}

fn complaint(output: &Output) -> Fault {
    let said = Fault::one_line(&String::from_utf8_lossy(&output.stderr));
    let said = said.rsplit_once(&format!("{INPUT}': ")).map_or(said.as_str(), |(_, why)| why);
    match output.status.code() {
        None => Fault::passing(format!("qemu-img ended with {}", output.status)),
        Some(_) => Fault::lasting(format!("cannot convert the image: {said}")),
    }
}

impl Folder {
    pub(super) fn draft_from_image(&self, volume: &Volume, image: Image) -> Result<(PathBuf, File), Fault> {
        let (draft, file) = self.new_draft(volume)?;
        let derived = image.derived.clone();
        if !derived.is_kept() || !can_share_blocks(&derived, &file) {
            self.convert(volume, image, (&file, &draft), volume.size)?;
            return Ok((draft, file));
        }
        let size = image.size.round_up_to(ByteSize::KIB);
        let converted =
            derived.open("converted", |file, path| self.convert(volume, image, (file, path), size))?;
        ioctl_ficlone(&file, &converted).map_err(|error| failed("write", &draft)(error.into()))?;
        self.run_on(
            &draft,
            self.qemu_img(["resize", "-f", "qcow2"]).arg(&draft).arg(volume.size.0.to_string()),
        )?;
        Ok((draft, file))
    }

    /// Makes `output` a qcow2 file of `size` that begins with the image.
    fn convert(
        &self,
        volume: &Volume,
        image: Image,
        (output, path): (&File, &Path),
        size: ByteSize,
    ) -> Result<(), Fault> {
        // The image goes in as an open file: the very one that was checked, wherever its folder is.
        let image = Image { file: self.readable_by_account(image.file, volume)?, ..image };
        self.check_image(&image)?;
        self.run_on(path, self.qemu_img(["create", "-f", "qcow2"]).arg(path).arg(size.0.to_string()))?;
        let mut convert = limited_qemu_img(self.account, image.size);
        convert
            .args(["convert", "-n", "--target-is-zero", "-O", "qcow2"])
            .args(input_options(image.format))
            .arg(path);
        let ran = run_confined(&mut convert, &image.file, Some(output))?;
        if ran.status.success() { Ok(()) } else { Err(complaint(&ran)) }
    }

    /// Refuses a damaged image, and one that would fill the pool, before anything is copied.
    fn check_image(&self, image: &Image) -> Result<(), Fault> {
        let ask = |question: &[&str]| {
            let mut command = limited_qemu_img(self.account, image.size);
            run_confined(
                command.args(question).arg("--output=json").args(input_options(image.format)),
                &image.file,
                None,
            )
        };
        let is_damaged = match image.format {
            Format::Raw | Format::Vhd | Format::Vhdx => false,
            Format::Qcow2 | Format::Vdi => ask(&["check"])?.status.code() == Some(CHECK_FOUND_CORRUPTION),
            // Its check has no other way to say that the file ends early.
            Format::Vmdk => !ask(&["check"])?.status.success(),
        };
        if is_damaged {
            return Err(Fault::lasting(
                "the image is damaged: `qemu-img check` finds errors in it; copy it again",
            ));
        }
        // No copy is much larger than its disk.
        if self.check_room(ByteSize(image.size.0.saturating_add(image.size.0 / 64))).is_ok() {
            return Ok(());
        }
        let measured: serde_json::Value =
            serde_json::from_slice(&ask(&["measure", "-O", "qcow2"])?.stdout).unwrap_or_default();
        let needs = ByteSize(measured["required"].as_u64().unwrap_or(0));
        // The measure counts the zeros of a file that is not sparse, and the copy leaves those out.
        self.check_room(needs).or_else(|_| self.check_room(image::data_in(&image.file, image.format, needs)))
    }

    /// `qemu-img` opens its input anew, so an image that only root may read is copied first.
    fn readable_by_account(&self, mut image: File, volume: &Volume) -> Result<File, Fault> {
        let is_readable = |found: fs::Metadata| {
            found.permissions().mode() & if found.uid() == self.account.uid.as_raw() { 0o400 } else { 0o004 }
                != 0
        };
        if image.metadata().is_ok_and(is_readable) {
            return Ok(image);
        }
        self.check_room(ByteSize(image.metadata().map_or(0, |found| found.len())))?;
        let (path, mut copy) = self.new_draft(volume)?;
        self.account.act(|| remove(&path)).map_err(failed("remove", &path))?;
        image
            .rewind()
            .and_then(|()| io::copy(&mut image, &mut copy))
            .map_err(failed("copy the image to", &path))?;
        Ok(copy)
    }
}

/// Tries a reflink from the cache into an empty draft, which is empty again afterwards.
fn can_share_blocks(derived: &Derived, draft: &File) -> bool {
    let Ok(probe) = derived.draft() else { return false };
    let has_worked = probe.as_file().write_all_at(&[1], 0).is_ok() && ioctl_ficlone(draft, &probe).is_ok();
    has_worked && draft.set_len(0).is_ok()
}
