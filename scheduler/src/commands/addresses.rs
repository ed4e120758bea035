//! Gives NICs their MAC and IP addresses, in the commit that accepts them.

use std::net::Ipv4Addr;

use foldhash::HashMap;
use hostler_model::kinds::Subnet;
use hostler_model::value::{Id, MacAddr};
use rand::RngExt;

use crate::context::Context;
use crate::kinds::Lease;
use crate::records::Records;

/// A locally administered prefix. It is below the taps' `fe`, and leaves 40 random bits.
const MAC_PREFIX: u8 = 0x52;

/// Whether the scheduler could have picked an address. It leaves out QEMU's own range, which foreign guests are in.
pub(super) fn could_be_picked(mac: MacAddr) -> bool {
    mac.0[0] == MAC_PREFIX && mac.0[1..3] != [0x54, 0x00]
}

/// Why a NIC cannot have its addresses.
pub struct Shortfall {
    pub nic: Id,
    pub field: String,
    pub why: String,
    /// The request is sound, and the network is full.
    pub exhausted: bool,
}

/// Stated addresses are given out before any is picked, so that the order of NICs does not matter.
pub fn lease_addresses(
    records: &mut Records,
    nics: &[Id],
    context: &mut Context<'_>,
) -> Result<(), Shortfall> {
    for nic in nics {
        lease_stated(records, *nic, context)?;
    }
    let mut cursors = HashMap::default();
    nics.iter().try_for_each(|nic| lease_free_address(records, *nic, &mut cursors))
}

fn lease_stated(records: &mut Records, id: Id, context: &mut Context<'_>) -> Result<(), Shortfall> {
    let Some((resource, nic)) = records.resource(id).and_then(|resource| Some((resource, resource.nic()?)))
    else {
        return Ok(());
    };
    let Some((network, spec)) =
        records.resource(nic.network).and_then(|found| Some((found, found.network()?)))
    else {
        return Ok(());
    };
    let refuse = |field: String, why: String| Err(Shortfall { nic: id, field, why, exhausted: false });
    let other = |holder: Option<Id>| {
        holder.filter(|holder| *holder != id).and_then(|holder| records.resource(holder))
    };

    let mut addresses = nic.ip_addresses.clone();
    for (index, address) in addresses.iter().enumerate() {
        let field = format!("ip_addresses.{index}");
        if let Err(invalid) = spec.admits(*address, &network.name) {
            return refuse(field, invalid.0);
        }
        if let Some(holder) = other(records.nic_with_address(nic.network, *address)) {
            let remedy = "choose another, leave it out to have one allocated, or delete that NIC first";
            let mut title = holder.title_for(resource.project());
            if holder.project() == resource.project() {
                title += &format!(" of request \"{}\"", holder.owner);
            }
            return refuse(field, format!("{address} is taken by {title}; {remedy}"));
        }
    }
    if addresses.is_empty() {
        let still_fits = |address: &Ipv4Addr| spec.admits(*address, &network.name).is_ok();
        addresses = resource.addresses().iter().copied().filter(still_fits).collect();
    }

    let mac = match nic.hw_addr.or(resource.lease().map(|lease| lease.mac)) {
        Some(mac) => mac,
        None => loop {
            let mac = MacAddr::with_prefix(MAC_PREFIX, context.random.random());
            if could_be_picked(mac) && records.nic_with_mac(mac).is_none() {
                break mac;
            }
        },
    };
    if let Some(holder) = other(records.nic_with_mac(mac)) {
        return refuse(
            "hw_addr".to_owned(),
            format!(
                "{mac} is taken by {}; choose another, or leave it out",
                holder.title_for(resource.project())
            ),
        );
    }
    records.edit_nic(id, |state| state.lease = Some(Lease { mac, addresses }));
    Ok(())
}

/// `cursors` remember how far each subnet is known to be full, so that many NICs cost one pass.
fn lease_free_address(
    records: &mut Records,
    id: Id,
    cursors: &mut HashMap<(Id, Ipv4Addr), u32>,
) -> Result<(), Shortfall> {
    let needy = records.resource(id).filter(|resource| resource.addresses().is_empty());
    let Some(network) = needy.and_then(|resource| records.resource(resource.nic()?.network)) else {
        return Ok(());
    };
    let subnets = network.network().map_or(&[][..], |spec| &spec.subnets);
    if subnets.is_empty() {
        return Ok(());
    }
    let mut first_free = |subnet: &Subnet| {
        let pool = subnet.pool();
        let cursor = cursors.entry((network.id, pool.first)).or_insert(pool.first.to_bits());
        let found = (*cursor..=pool.last.to_bits()).map(Ipv4Addr::from_bits).find(|address| {
            !subnet.reserves(*address) && records.nic_with_address(network.id, *address).is_none()
        });
        *cursor = found.unwrap_or(pool.last).to_bits();
        found
    };
    let Some(address) = subnets.iter().find_map(&mut first_free) else {
        let why =
            format!("{network} has no free address; widen its range, add a subnet, or delete unused NICs");
        return Err(Shortfall { nic: id, field: "network".to_owned(), why, exhausted: true });
    };
    records.edit_nic(id, |state| {
        if let Some(lease) = &mut state.lease {
            lease.addresses.push(address);
        }
    });
    Ok(())
}
