//! The XDP program, which is assembled at run time for one interface's listeners:
//!
//! 1. A frame that is not a plain UDP datagram for a listener goes on to the kernel.
//! 2. So does one that only the kernel can judge.
//! 3. One from a refused range is counted and dropped.
//! 4. The rest go to the AF_XDP socket of the queue that they came by.
//!
//! It reads the frame only at constant offsets, which needs no `CAP_PERFMON`.

use std::net::{IpAddr, SocketAddr};

use crate::assembler::Alu::{Add, And, Mod, Mov, Mul, Sub};
use crate::assembler::Condition::{Equal, Greater, NotEqual32};
use crate::assembler::Size::{U8, U16, U32};
use crate::assembler::{Assembler, Helper, Label, Register};
use crate::frame::{
    ETHERTYPE_IPV4, ETHERTYPE_IPV6, ETHERTYPE_VLAN, IPV4_FRAGMENT, IPV4_PLAIN, PROTOCOL_UDP,
};
use crate::sys::bpf::{Instruction, Map};
use crate::sys::socket::MAX_FRAME;
use crate::{Interface, Refusals};

/// What `ip link` and `bpftool` show.
pub(crate) const NAME: &str = "sigverifyd";

const XDP_DROP: i32 = 1;
const XDP_PASS: i32 = 2;

// The fields of `struct xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const RX_QUEUE_INDEX: i16 = 16;

const R0: Register = Register(0);
const R1: Register = Register(1);
const R2: Register = Register(2);
const R3: Register = Register(3);
const CONTEXT: Register = Register(6);
/// The start of the frame, and once a listener has matched, the start of its IP header.
const PACKET: Register = Register(7);
/// The length of the frame, and once a listener has matched, that of its payload.
const LENGTH: Register = Register(8);
const LISTENER: Register = Register(9);
const STACK: Register = Register(10);

/// Where on the stack a map's key is put together.
const KEY: i16 = -24;

/// The offsets of an IP header's fields.
#[derive(Clone, Copy)]
struct Family {
    source: i16,
    destination: i16,
    udp: i16,
}

const IPV4: Family = Family {
    source: 12,
    destination: 16,
    udp: 20,
};

const IPV6: Family = Family {
    source: 8,
    destination: 24,
    udp: 40,
};

pub(crate) struct Program<'a> {
    pub interface: &'a Interface,
    pub listeners: &'a [SocketAddr],
    pub refusals: &'a Refusals,
    /// The AF_XDP sockets, by queue.
    pub sockets: &'a Map,
    /// Refused packets and their bytes, by queue and then by listener.
    pub counters: &'a Map,
    /// Whether datagrams with a partial checksum are taken.
    pub takes_partial_checksums: bool,
}

impl Program<'_> {
    pub(crate) fn assemble(&self) -> Vec<Instruction> {
        let mut code = Assembler::default();
        let [ipv4, ipv6, refuse, pass] = [(); 4].map(|()| code.label());

        code.alu(Mov, CONTEXT, R1);
        code.call(Helper::XdpGetBuffLen);
        code.jump_if(R0, Greater, MAX_FRAME as i32, pass);
        code.alu(Mov, LENGTH, R0);
        code.load(U32, PACKET, CONTEXT, DATA);
        for (number, &listener) in self.listeners.iter().enumerate() {
            let is_ipv4 = listener.ip().to_canonical().is_ipv4();
            for address in self.interface.addresses_of(listener) {
                // A device that strips tags shows a VLAN's frames without theirs.
                for vlan in address.vlan.map(Some).into_iter().chain([None]) {
                    let matched = if is_ipv4 { ipv4 } else { ipv6 };
                    match_listener(&mut code, number, listener, address.mac, vlan, matched);
                }
            }
        }
        code.jump(pass);

        if code.is_used(ipv4) {
            code.place(ipv4);
            pass_martian_ipv4(&mut code, pass);
            self.deliver(&mut code, IPV4, &self.refusals.ipv4, refuse, pass);
        }
        if code.is_used(ipv6) {
            code.place(ipv6);
            pass_martian_ipv6(&mut code, pass);
            self.deliver(&mut code, IPV6, &self.refusals.ipv6, refuse, pass);
        }
        if code.is_used(refuse) {
            code.place(refuse);
            self.count_and_drop(&mut code, pass);
        }
        code.place(pass);
        code.alu(Mov, R0, XDP_PASS);
        code.exit();
        code.finish()
    }

    fn deliver(&self, code: &mut Assembler, ip: Family, refused: &Map, refuse: Label, pass: Label) {
        // Kernels differ on what a UDP length of zero means, so such a datagram is left to the
        // kernel.
        code.load(U16, R1, PACKET, ip.udp + 4);
        code.jump_if(R1, Equal, 0, pass);
        if !self.takes_partial_checksums {
            pass_partial_checksum(code, ip, pass);
        }

        // A trie's key is a prefix length and an address.
        let address_size = ip.destination - ip.source;
        code.alu(Mov, R1, 8 * i32::from(address_size));
        code.store(U32, STACK, KEY, R1);
        for offset in (0..address_size).step_by(4) {
            code.load(U32, R1, PACKET, ip.source + offset);
            code.store(U32, STACK, KEY + 4 + offset, R1);
        }
        let allowed = code.label();
        look_up(code, refused, allowed);
        code.jump(refuse);

        code.place(allowed);
        code.load_map(R1, self.sockets);
        code.load(U32, R2, CONTEXT, RX_QUEUE_INDEX);
        // This is the result for a queue without a socket, such as a reserved one.
        code.alu(Mov, R3, XDP_PASS);
        code.call(Helper::RedirectMap);
        code.exit();
    }

    /// A queue that was added after the start has no counters, so its frames are passed.
    fn count_and_drop(&self, code: &mut Assembler, pass: Label) {
        code.load(U32, R1, CONTEXT, RX_QUEUE_INDEX);
        code.alu(Mul, R1, self.listeners.len() as i32);
        code.alu(Add, R1, LISTENER);
        code.store(U32, STACK, KEY, R1);
        look_up(code, self.counters, pass);
        code.alu(Mov, R1, 1);
        code.atomic_add(R0, 0, R1);
        code.atomic_add(R0, 8, LENGTH);
        code.alu(Mov, R0, XDP_DROP);
        code.exit();
    }
}

/// Jumps to `matched` if the frame is a plain datagram for this listener, and otherwise goes on.
fn match_listener(
    code: &mut Assembler,
    number: usize,
    listener: SocketAddr,
    mac: [u8; 6],
    vlan: Option<u16>,
    matched: Label,
) {
    let (next, address) = (code.label(), listener.ip().to_canonical());
    let family = if address.is_ipv4() { IPV4 } else { IPV6 };
    let ip = if vlan.is_some() { 18 } else { 14 };
    let payload = ip + family.udp + 8;
    code.address(R1, PACKET, payload);
    code.load(U32, R2, CONTEXT, DATA_END);
    code.jump_if(R1, Greater, R2, next);

    // The port comes first, since it rules out most other traffic.
    expect(
        code,
        ip + family.udp + 2,
        &listener.port().to_be_bytes(),
        next,
    );
    expect(code, 0, &mac, next);
    if let Some(id) = vlan {
        expect(code, 12, &ETHERTYPE_VLAN, next);
        expect_bits(code, 14, [0x0f, 0xff], id.to_be_bytes(), next);
    }
    match address {
        IpAddr::V4(address) => {
            expect(code, ip - 2, &ETHERTYPE_IPV4, next);
            expect(code, ip, &[IPV4_PLAIN], next);
            expect_bits(code, ip + 6, IPV4_FRAGMENT, [0, 0], next);
            expect(code, ip + 9, &[PROTOCOL_UDP], next);
            expect(code, ip + family.destination, &address.octets(), next);
        }
        // A fragment has an extension header in UDP's place, so the check of the protocol rules it
        // out.
        IpAddr::V6(address) => {
            expect(code, ip - 2, &ETHERTYPE_IPV6, next);
            expect(code, ip + 6, &[PROTOCOL_UDP], next);
            expect(code, ip + family.destination, &address.octets(), next);
        }
    }
    code.alu(Add, PACKET, i32::from(ip));
    code.alu(Sub, LENGTH, i32::from(payload));
    code.alu(Mov, LISTENER, number as i32);
    code.jump(matched);
    code.place(next);
}

/// Jumps to `otherwise` unless the frame has `bytes` at `offset`.
fn expect(code: &mut Assembler, offset: i16, bytes: &[u8], otherwise: Label) {
    for (offset, chunk) in (offset..).step_by(4).zip(bytes.chunks(4)) {
        let (size, value) = match *chunk {
            [a] => (U8, a.into()),
            [a, b] => (U16, u16::from_ne_bytes([a, b]).into()),
            [a, b, c, d] => (U32, i32::from_ne_bytes([a, b, c, d])),
            _ => unreachable!("no field ends in three bytes"),
        };
        code.load(size, R1, PACKET, offset);
        code.jump_if(R1, NotEqual32, value, otherwise);
    }
}

/// Jumps to `otherwise` unless the two bytes at `offset` have `bits` under `mask`.
fn expect_bits(code: &mut Assembler, offset: i16, mask: [u8; 2], bits: [u8; 2], otherwise: Label) {
    let [mask, bits] = [mask, bits].map(|bytes| i32::from(u16::from_ne_bytes(bytes)));
    code.load(U16, R1, PACKET, offset);
    code.alu(And, R1, mask);
    code.jump_if(R1, NotEqual32, bits, otherwise);
}

/// Leaves the sources that should never come over a wire to the kernel's rules for martians:
/// 0.0.0.0/8, loopback, multicast and above, and the listener's own address.
fn pass_martian_ipv4(code: &mut Assembler, pass: Label) {
    code.load(U8, R1, PACKET, IPV4.source);
    code.jump_if(R1, Equal, 0, pass);
    code.jump_if(R1, Equal, 127, pass);
    code.jump_if(R1, Greater, 223, pass);
    code.load(U32, R1, PACKET, IPV4.source);
    code.load(U32, R2, PACKET, IPV4.destination);
    code.jump_if(R1, Equal, R2, pass);
}

/// Leaves IPv6 martians to the kernel: multicast sources, and those in ::/32, which has loopback
/// and the IPv4-mapped addresses.
fn pass_martian_ipv6(code: &mut Assembler, pass: Label) {
    code.load(U8, R1, PACKET, IPV6.source);
    code.jump_if(R1, Equal, 0xff, pass);
    code.load(U32, R1, PACKET, IPV6.source);
    code.jump_if(R1, Equal, 0, pass);
}

/// A checksum that is only the pseudo-header's sum may be a local sender's, and the frame may even
/// be a whole GSO batch. Only the kernel can tell, so such a frame is left to it.
fn pass_partial_checksum(code: &mut Assembler, ip: Family, pass: Label) {
    // The sum is modulo 65,535, and starts high enough for the subtraction.
    let protocol = u16::from_ne_bytes([0, PROTOCOL_UDP]);
    code.alu(Mov, R1, 0xffff + i32::from(protocol));
    for offset in (ip.source..ip.udp).step_by(2).chain([ip.udp + 4]) {
        code.load(U16, R2, PACKET, offset);
        code.alu(Add, R1, R2);
    }
    code.load(U16, R2, PACKET, ip.udp + 6);
    code.alu(Sub, R1, R2);
    code.alu(Mod, R1, 0xffff);
    code.jump_if(R1, Equal, 0, pass);
}

/// Points R0 at the value for the key on the stack, or else jumps to `missing`.
fn look_up(code: &mut Assembler, map: &Map, missing: Label) {
    code.load_map(R1, map);
    code.address(R2, STACK, KEY);
    code.call(Helper::MapLookupElem);
    code.jump_if(R0, Equal, 0, missing);
}
