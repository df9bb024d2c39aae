//! Finding the devices on which the listeners' frames arrive.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, ensure};

use crate::netlink::{self, Link};
use crate::{Holder, sys};

/// A device that an XDP program can serve listeners from.
#[derive(Clone, Debug)]
pub struct Interface {
    pub(crate) link: Link,
    pub(crate) queues: u32,
    addresses: Vec<Address>,
}

/// One of the host's addresses, and what its frames look like on an [`Interface`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Address {
    ip: IpAddr,
    /// The device that has it, which is the interface or one above it.
    device: u32,
    pub mac: [u8; 6],
    pub vlan: Option<u16>,
}

impl Interface {
    /// The devices that carry these listeners' addresses: for a VLAN its parent, and for a bond
    /// its members. Listeners on loopback are left to their sockets. It needs no privilege.
    pub fn find(listeners: &[SocketAddr]) -> anyhow::Result<Vec<Self>> {
        let listed = netlink::links().and_then(|links| Ok((links, netlink::addresses()?)));
        let (links, addresses) =
            listed.context("cannot list the interfaces; a systemd unit must allow AF_NETLINK")?;
        let mut found = Vec::new();
        for &listener in listeners {
            let ip = listener.ip().to_canonical();
            ensure!(
                !ip.is_unspecified(),
                "{listener} stands for every interface; listen on the address of one"
            );
            let has_it = |link: &&Link| {
                addresses.contains(&(ip, link.index)) && is_in_scope(listener, link.index)
            };
            let devices: Vec<_> = links.iter().filter(has_it).collect();
            ensure!(
                !devices.is_empty() || ip.is_loopback(),
                "no interface has the address {ip}; use one that `ip address` lists"
            );
            for device in devices.into_iter().filter(|link| !link.is_loopback) {
                add(&mut found, ip, device, &links)?;
            }
        }
        ensure!(
            !found.is_empty(),
            "no UDP listener is on an Ethernet interface; loopback and QUIC use ordinary sockets"
        );
        Ok(found)
    }

    /// Its name, as in `ip link`.
    pub fn name(&self) -> &str {
        &self.link.name
    }

    /// How many receive queues it has.
    pub fn queues(&self) -> usize {
        self.queues as usize
    }

    /// The XDP program that is on it now, if there is one.
    pub fn holder(&self) -> Option<Holder> {
        let links = netlink::links().ok()?;
        let link = links.iter().find(|link| link.index == self.link.index)?;
        link.program.map(Holder::identify)
    }

    /// How the frames for `listener` look here, if any come this way.
    pub(crate) fn addresses_of(&self, listener: SocketAddr) -> impl Iterator<Item = &Address> {
        self.addresses.iter().filter(move |address| {
            address.ip == listener.ip().to_canonical() && is_in_scope(listener, address.device)
        })
    }
}

/// Whether the listener can be on this device. A link-local IPv6 address names its device, and
/// matches no other.
fn is_in_scope(listener: SocketAddr, device: u32) -> bool {
    !matches!(listener, SocketAddr::V6(v6) if ![0, device].contains(&v6.scope_id()))
}

/// Adds `ip`, which is on `device`, to the interfaces beneath that device.
fn add(
    found: &mut Vec<Interface>,
    ip: IpAddr,
    device: &Link,
    links: &[Link],
) -> anyhow::Result<()> {
    let mac = device.mac.with_context(|| {
        format!(
            "{ip} is on {}, which is not an Ethernet interface",
            device.name
        )
    })?;
    // The program reads one tag, so a VLAN within a VLAN is served on its own device.
    let is_parent = |link: &&Link| device.parent == Some(link.index) && link.kind != "vlan";
    let (lower, vlan) = match (device.vlan, links.iter().find(is_parent)) {
        (Some(id), Some(parent)) => (parent, Some(id)),
        _ => (device, None),
    };
    // A socket that was bound to the bond itself would refuse its members' frames, so each member
    // is served instead.
    let carries = |link: &&Link| match lower.kind.as_str() {
        "bond" => link.master == Some(lower.index),
        _ => link.index == lower.index,
    };
    let address = Address {
        ip,
        device: device.index,
        mac,
        vlan,
    };
    for link in links.iter().filter(carries) {
        match found
            .iter_mut()
            .find(|known| known.link.index == link.index)
        {
            Some(known) if known.addresses.contains(&address) => {}
            Some(known) => known.addresses.push(address),
            None => found.push(Interface {
                // A device that can't report its queues has only one.
                queues: sys::receive_queues(link.index).unwrap_or(1).max(1),
                link: link.clone(),
                addresses: vec![address],
            }),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, VlanId};
    use sigverify_testkit::{
        Namespace, have_namespaces, have_program, send_frames, shell, wait_for, wait_until_up,
    };

    use super::*;
    use crate::{Attachment, Options, Refusals};

    /// Not every kernel has VLAN devices, so this one is made up. Its parent is real.
    #[test]
    fn a_vlans_frames_are_taken_from_its_parent_and_no_other_vlans() {
        if !(have_namespaces() && have_program("python3")) {
            return;
        }
        let namespace = Namespace::new().unwrap();
        namespace.enter();
        shell("ip link add near up type veth peer far; ip link set far up");
        wait_until_up("far");
        let links = netlink::links().unwrap();
        let parent = links.iter().find(|link| link.name == "near").unwrap();
        let vlan = Link {
            index: 1000,
            kind: "vlan".into(),
            mac: Some([2; 6]),
            parent: Some(parent.index),
            vlan: Some(0x123),
            ..parent.clone()
        };
        let listeners = ["10.9.0.1:9000", "[fd09::1]:9000"].map(|text| text.parse().unwrap());
        let mut found = Vec::new();
        for listener in &listeners {
            add(&mut found, SocketAddr::ip(listener), &vlan, &links).unwrap();
        }
        assert_eq!(
            found.iter().map(Interface::name).collect::<Vec<_>>(),
            ["near"]
        );
        let (refusals, options) = (Refusals::new().unwrap(), Options::new(0, 0, false));
        let (_, mut queues) = Attachment::open(&found[0], &listeners, &refusals, options).unwrap();

        let frames = [0x124, 0x023, 0x123].map(|id: u16| {
            let ethernet = || PacketBuilder::ethernet2([4; 6], [2; 6]);
            let tagged = || ethernet().single_vlan(VlanId::try_new(id).unwrap());
            let ipv6 = |host| (0xfd09 << 112 | host as u128).to_be_bytes();
            let ipv4 = tagged().ipv4([10, 9, 0, 2], [10, 9, 0, 1], 64);
            [ipv4, tagged().ipv6(ipv6(2), ipv6(1), 64)].map(|packet| {
                let mut frame = Vec::new();
                let written = packet.udp(1, 9000).write(&mut frame, &id.to_be_bytes());
                written.unwrap();
                // The tag's priority.
                frame[14] |= 0xe0;
                frame
            })
        });
        send_frames("far", frames.as_flattened());
        let mut taken = Vec::new();
        wait_for("two datagrams", || {
            queues[0].receive(64, |datagram| {
                taken.push((datagram.destination, datagram.bytes.to_vec()))
            });
            (taken.len() >= 2).then_some(())
        });
        assert_eq!(
            taken,
            listeners.map(|listener| (listener, vec![0x01, 0x23]))
        );
    }
}
