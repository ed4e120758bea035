//! An OVA as VMware's `ovftool` lays it out, around disks that `qemu-img` has made.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::run;

pub const MAC: &str = "00:50:56:aa:bb:01";

fn item(id: u32, kind: u32, fields: &str) -> String {
    format!(
        "<Item><rasd:InstanceID>{id}</rasd:InstanceID><rasd:ResourceType>{kind}</rasd:ResourceType>{fields}</Item>"
    )
}

/// A UEFI guest with the disk in `href`, a blank disk, and a NIC.
pub fn description(href: &str) -> String {
    let disk =
        |name| format!("<rasd:HostResource>ovf:/disk/{name}</rasd:HostResource><rasd:Parent>3</rasd:Parent>");
    let items = [
        item(1, 3, "<rasd:VirtualQuantity>1</rasd:VirtualQuantity>"),
        item(
            2,
            4,
            "<rasd:AllocationUnits>byte * 2^20</rasd:AllocationUnits><rasd:VirtualQuantity>384</rasd:VirtualQuantity>",
        ),
        item(3, 6, "<rasd:ResourceSubType>VirtualSCSI</rasd:ResourceSubType>"),
        item(4, 17, &disk("vmdisk1")),
        item(5, 17, &disk("vmdisk2")),
        item(
            6,
            10,
            &format!(
                "<rasd:Address>{MAC}</rasd:Address><rasd:Connection>VM Network</rasd:Connection><rasd:ResourceSubType>VmxNet3</rasd:ResourceSubType>"
            ),
        ),
        item(7, 22, "<rasd:ElementName>Parallel port 1</rasd:ElementName>"),
    ];
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1" xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1"
  xmlns:rasd="http://schemas.dmtf.org/wbem/wscim/1/cim-schema/2/CIM_ResourceAllocationSettingData" xmlns:vmw="http://www.vmware.com/schema/ovf">
<References><File ovf:id="file1" ovf:href="{href}"/></References>
<DiskSection>
  <Disk ovf:diskId="vmdisk1" ovf:fileRef="file1" ovf:capacity="64" ovf:capacityAllocationUnits="byte * 2^20"/>
  <Disk ovf:diskId="vmdisk2" ovf:capacity="1073741824"/>
</DiskSection>
<VirtualSystem ovf:id="vm"><Name>Mail server (old)</Name>
  <OperatingSystemSection ovf:id="96" vmw:osType="debian11_64Guest"/>
  <VirtualHardwareSection>{}<vmw:Config ovf:required="false" vmw:key="firmware" vmw:value="efi"/></VirtualHardwareSection>
</VirtualSystem></Envelope>"#,
        items.concat()
    )
}

/// Packs the raw disk at `raw`. `tamper` is a command that runs after the manifest has been written.
pub fn pack(folder: &Path, description: &str, raw: &Path, tamper: &str) -> PathBuf {
    std::fs::write(folder.join("vm.ovf"), description).unwrap();
    let script = format!(
        "qemu-img convert -f raw -O vmdk -o subformat=streamOptimized \"$1\" disk1.vmdk
         sha256sum --tag vm.ovf disk1.vmdk | sed 's/ (/(/; s/) =/)=/' >vm.mf
         {tamper}
         tar --format=ustar -cf vm.ova vm.ovf vm.mf disk1.vmdk"
    );
    run(Command::new("sh").args(["-ec", &script, "-"]).arg(raw).current_dir(folder), b"").ok();
    folder.join("vm.ova")
}
