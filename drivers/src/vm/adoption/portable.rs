//! Copies the parts of a domain's XML that a guest sees, and that name nothing of its host.
//!
//! A layout comes from one node and is started on others, so it passes through here again at each start.

use roxmltree::Node;

use crate::vm::element::{Element, element};

/// Every element that a layout may hold.
const ELEMENTS: &str = "features acpi apic pae hap viridian privnet pvspinlock pmu vmport smm tseg ioapic vmcoreinfo msrs \
    hyperv relaxed vapic spinlocks vpindex runtime synic stimer direct reset vendor_id frequencies reenlightenment tlbflush \
    ipi evmcs avic emsr_bitmap xmm_input kvm hidden hint-dedicated poll-control pv-ipi ps2 \
    clock timer catchup sysinfo bios system baseBoard chassis oemStrings entry genid cpu feature topology \
    controller master pcihole64 video resolution input sound codec hub memballoon stats watchdog panic rate \
    channel console serial wwn vendor product blockio geometry model target address";
/// They are libvirt's own record of a running domain, or tune the host's side of a device.
const LEFT_OUT: [&str; 3] = ["alias", "driver", "audio"];
const HOSTS_ATTRIBUTES: [&str; 2] = ["file", "path"];

pub fn children<'a, 'i>(node: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    node.children().filter(Node::is_element)
}

/// Copies only its name and its attributes. The error is the name of what is not known to be portable.
pub fn empty_copy(node: Node<'_, '_>) -> Result<Element, String> {
    let name = node.tag_name().name();
    let known = ELEMENTS.split(' ').find(|own| *own == name && node.tag_name().namespace().is_none());
    let mut own = element(known.ok_or(name)?);
    for attribute in node.attributes() {
        if HOSTS_ATTRIBUTES.contains(&attribute.name()) {
            return Err(format!("{name} {}", attribute.name()));
        }
        own = own.set(attribute.name().to_owned(), attribute.value());
    }
    Ok(own)
}

pub fn copy(node: Node<'_, '_>) -> Result<Element, String> {
    let own = empty_copy(node)?;
    if children(node).next().is_none() {
        return Ok(node.text().filter(|text| !text.trim().is_empty()).into_iter().fold(own, Element::text));
    }
    let kept = children(node).filter(|child| !LEFT_OUT.contains(&child.tag_name().name()));
    Ok(own.children(kept.map(copy).collect::<Result<Vec<_>, _>>()?))
}

/// Copies the children that have these names.
pub fn copy_named(node: Node<'_, '_>, names: &[&str]) -> Result<Vec<Element>, String> {
    children(node).filter(|child| names.contains(&child.tag_name().name())).map(copy).collect()
}
