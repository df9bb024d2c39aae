//! Recognising the usual reasons why a capture's datagrams are not transactions.

use sigverify_transaction::{MAX_SIZE, Malformed, Transaction};

use crate::UNFRAGMENTED_SIZE;
use crate::read::Problem;

#[derive(Default)]
pub(super) struct HintCounters {
    datagrams: u64,
    coalesced: u64,
    quic_handshakes: u64,
    /// Datagrams whose first bit is that of a QUIC short header (RFC 9000, section 17.3).
    /// Half of all random data has it too.
    short_headers: u64,
    /// The short headers that also have QUIC's fixed bit, which some senders set at random (RFC 9287).
    fixed_bits: u64,
}

impl HintCounters {
    pub(super) fn observe(&mut self, datagram: &[u8], was_fragmented: bool) {
        self.datagrams += 1;
        let Err(reason) = Transaction::parse(datagram) else {
            return;
        };
        match datagram {
            _ if !was_fragmented && is_coalesced(datagram, reason) => self.coalesced += 1,
            // A long header of version 1, version 2 or a draft.
            [0x80..=0xff, 0, 0, 0, 1, ..=20, ..]
            | [0x80..=0xff, 0x6b, 0x33, 0x43, 0xcf, ..=20, ..]
            | [0xc0..=0xff, 0xff, 0, 0, _, ..=20, ..] => self.quic_handshakes += 1,
            [first @ 13..=0x7f, ..] if datagram.len() > 20 && !datagram.is_ascii() => {
                self.short_headers += 1;
                self.fixed_bits += u64::from(first & 0x40 != 0);
            }
            _ => {}
        }
    }

    pub(super) fn hints(&self) -> impl Iterator<Item = Problem> {
        let Self {
            datagrams,
            coalesced,
            ..
        } = *self;
        let coalesced = (coalesced > 0).then(|| {
            format!(
                "{coalesced} of {datagrams} datagrams look like several joined into one. The likely cause \
                 is GSO, in a capture taken on the sending host or on loopback (or GRO on the receiving \
                 host). Capture on the receiving host, send with `sigverifyd replay --no-gso`, or first \
                 run `ethtool -K INTERFACE tx-udp-segmentation off gro off`"
            )
        });
        let mostly_short_headers = datagrams >= 20
            && self.short_headers * 4 >= datagrams * 3
            && self.fixed_bits * 3 >= datagrams;
        let quic = (self.quic_handshakes > 0 || mostly_short_headers).then(|| {
            "this looks like QUIC, which is encrypted: its transactions cannot be read from a \
             capture. Capture plain UDP, or fetch transactions with getBlock"
                .to_owned()
        });
        coalesced.into_iter().chain(quic).map(Problem::new)
    }
}

/// Whether GSO or GRO seems to have joined several datagrams into this one.
fn is_coalesced(datagram: &[u8], reason: Malformed) -> bool {
    // Only a v1 transaction can be longer than an Ethernet frame holds.
    let beyond_ethernet = datagram.len() > UNFRAGMENTED_SIZE && datagram[0] != 0x81;
    let too_long = matches!(reason, Malformed::TrailingBytes | Malformed::Oversized);
    datagram.len() > MAX_SIZE
        || beyond_ethernet
        || (too_long && starts_with_two_transactions(datagram))
}

fn starts_with_two_transactions(bytes: &[u8]) -> bool {
    leading_transaction(bytes).is_some_and(|size| leading_transaction(&bytes[size..]).is_some())
}

/// The size of the transaction that `bytes` start with, found by bisection:
/// every shorter prefix is cut short, and no longer one is.
fn leading_transaction(bytes: &[u8]) -> Option<usize> {
    let (mut least, mut most) = (1, bytes.len());
    while least <= most {
        let size = least.midpoint(most);
        match Transaction::parse(&bytes[..size]) {
            Ok(_) => return Some(size),
            Err(Malformed::CutShort) => least = size + 1,
            Err(_) => most = size - 1,
        }
    }
    None
}
