//! Gives NICs their MAC and IP addresses, in the commit that accepts them.

use std::net::IpAddr;

use foldhash::HashMap;
use hostler_model::kinds::{AddressRange, Subnet};
use hostler_model::value::{Family, Id, MacAddr};
use rand::RngExt;

use crate::context::Context;
use crate::kinds::Lease;
use crate::records::{Records, Resource};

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

/// Stated addresses are given out before any is picked, so that the order of NICs does not matter. `unchanged` are NICs
/// that keep what they have, and may only gain an address.
pub fn lease_addresses(
    records: &mut Records,
    nics: &[Id],
    unchanged: &[Id],
    context: &mut Context<'_>,
) -> Result<(), Shortfall> {
    for nic in nics {
        lease_stated(records, *nic, context)?;
    }
    let mut cursors = HashMap::default();
    for nic in nics.iter().chain(unchanged) {
        for family in Family::ALL {
            lease_free_address(records, *nic, family, &mut cursors)?;
        }
    }
    Ok(())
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
        let still_fits = |address: &IpAddr| spec.admits(*address, &network.name).is_ok();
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
    family: Family,
    cursors: &mut HashMap<(Id, IpAddr), IpAddr>,
) -> Result<(), Shortfall> {
    let states_none = |resource: &Resource| resource.nic().is_some_and(|nic| nic.ip_addresses.is_empty());
    let needy = records.resource(id).filter(|own| {
        states_none(own) && own.lease().is_some() && family.first_of(own.addresses()).is_none()
    });
    let Some(network) = needy.and_then(|resource| records.resource(resource.nic()?.network)) else {
        return Ok(());
    };
    let subnets: Vec<_> = network
        .network()
        .into_iter()
        .flat_map(|spec| &spec.subnets)
        .filter(|subnet| subnet.family() == family)
        .collect();
    if subnets.is_empty() {
        return Ok(());
    }
    let mut first_free = |subnet: &Subnet| {
        let pool = subnet.pool();
        let cursor = cursors.entry((network.id, pool.first)).or_insert(pool.first);
        let found = AddressRange { first: *cursor, ..pool }.iter().find(|address| {
            !subnet.reserves(*address) && records.nic_with_address(network.id, *address).is_none()
        });
        *cursor = found.unwrap_or(pool.last);
        found
    };
    let Some(address) = subnets.into_iter().find_map(&mut first_free) else {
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
