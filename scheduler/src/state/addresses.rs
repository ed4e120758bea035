//! Gives NICs their MAC and IP addresses, in the commit that accepts them.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use hostler_model::resource::Subnet;
use hostler_model::value::{Id, MacAddr};
use rand::RngExt;

use super::{Cluster, Context, Lease};

/// A locally administered prefix. It is below the taps' `fe`, and leaves 40 random bits.
const MAC_PREFIX: u8 = 0x52;

/// Why a NIC cannot have its addresses.
pub(super) struct Shortfall {
    pub nic: Id,
    pub field: String,
    pub why: String,
    /// The request is sound, and the network is full.
    pub exhausted: bool,
}

impl Cluster {
    /// Stated addresses are given out before any is picked, so that the order of NICs does not matter.
    pub(super) fn lease(&mut self, nics: &[Id], context: &mut Context<'_>) -> Result<(), Shortfall> {
        for nic in nics {
            self.lease_stated(*nic, context)?;
        }
        let mut cursors = HashMap::new();
        nics.iter().try_for_each(|nic| self.lease_free_address(*nic, &mut cursors))
    }

    fn lease_stated(&mut self, id: Id, context: &mut Context<'_>) -> Result<(), Shortfall> {
        let Some((resource, nic)) = self.resource(id).and_then(|resource| Some((resource, resource.nic()?)))
        else {
            return Ok(());
        };
        let Some((network, spec)) =
            self.resource(nic.network).and_then(|found| Some((found, found.network()?)))
        else {
            return Ok(());
        };
        let refuse = |field: String, why: String| Err(Shortfall { nic: id, field, why, exhausted: false });
        let other = |holder: Option<&Id>| {
            holder.filter(|holder| **holder != id).and_then(|holder| self.resource(*holder))
        };

        let mut addresses = nic.ip_addresses.clone();
        for (index, address) in addresses.iter().enumerate() {
            let field = format!("ip_addresses.{index}");
            if let Err(invalid) = spec.admits(*address, &network.name) {
                return refuse(field, invalid.0);
            }
            if let Some(holder) = other(self.index.addresses.get(&(nic.network, *address))) {
                let remedy = "choose another, leave it out to have one allocated, or delete that NIC first";
                return refuse(
                    field,
                    format!("{address} is taken by {holder} of request \"{}\"; {remedy}", holder.owner),
                );
            }
        }
        if addresses.is_empty() {
            let still_fits = |address: &Ipv4Addr| spec.admits(*address, &network.name).is_ok();
            addresses = resource.addresses().iter().copied().filter(still_fits).collect();
        }

        let mac = match nic.hw_addr.or(resource.lease.as_ref().map(|lease| lease.mac)) {
            Some(mac) => mac,
            None => loop {
                let mac = MacAddr::with_prefix(MAC_PREFIX, context.random.random());
                if !self.index.macs.contains_key(&mac) {
                    break mac;
                }
            },
        };
        if let Some(holder) = other(self.index.macs.get(&mac)) {
            return refuse(
                "hw_addr".to_owned(),
                format!("{mac} is taken by {holder}; choose another, or leave it out"),
            );
        }
        self.edit(id, |nic| nic.lease = Some(Lease { mac, addresses }));
        Ok(())
    }

    /// `cursors` remember how far each subnet is known to be full, so that many NICs cost one pass.
    fn lease_free_address(
        &mut self,
        id: Id,
        cursors: &mut HashMap<(Id, Ipv4Addr), u32>,
    ) -> Result<(), Shortfall> {
        let needy = self.resource(id).filter(|resource| resource.addresses().is_empty());
        let Some(network) = needy.and_then(|resource| self.resource(resource.nic()?.network)) else {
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
                !subnet.reserves(*address) && !self.index.addresses.contains_key(&(network.id, *address))
            });
            *cursor = found.unwrap_or(pool.last).to_bits();
            found
        };
        let Some(address) = subnets.iter().find_map(&mut first_free) else {
            let why = format!(
                "{network} has no free address; widen its range, add a subnet, or delete unused NICs"
            );
            return Err(Shortfall { nic: id, field: "network".to_owned(), why, exhausted: true });
        };
        self.edit(id, |nic| nic.lease.iter_mut().for_each(|lease| lease.addresses.push(address)));
        Ok(())
    }
}
