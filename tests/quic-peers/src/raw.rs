//! 1-RTT packets with any frames in them, protected as in RFC 9001, section 5.

use quinn_proto::VarInt;
use quinn_proto::coding::Codec;
use ring::{aead, hmac};

/// The length of the connection IDs that the server issues.
pub const ID_LENGTH: usize = 12;

/// The frames that fit in a packet of an Ethernet frame's size.
const MAX_PAYLOAD: usize = 1400;

/// Sends on an established connection, and never listens or acknowledges.
pub struct RawSender {
    key: aead::LessSafeKey,
    iv: [u8; 12],
    header_key: aead::quic::HeaderProtectionKey,
    server_id: [u8; ID_LENGTH],
    packet_number: u32,
}

/// TLS 1.3's HKDF-Expand-Label, for an output of at most one block.
fn expand<const N: usize>(secret: &[u8], label: &str) -> [u8; N] {
    let label = format!("tls13 quic {label}");
    let info = [&[0, N as u8, label.len() as u8], label.as_bytes(), &[0, 1]].concat();
    let block = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), &info);
    *block.as_ref().first_chunk().unwrap()
}

impl RawSender {
    pub fn new(secret: &[u8], server_id: [u8; ID_LENGTH]) -> Self {
        let key = aead::UnboundKey::new(&aead::AES_128_GCM, &expand::<16>(secret, "key"));
        let header_key = expand::<16>(secret, "hp");
        let header_key = aead::quic::HeaderProtectionKey::new(&aead::quic::AES_128, &header_key);
        Self {
            key: aead::LessSafeKey::new(key.unwrap()),
            iv: expand(secret, "iv"),
            header_key: header_key.unwrap(),
            server_id,
            // Beyond those that quinn has used.
            packet_number: 1 << 20,
        }
    }

    pub fn packet(&mut self, frames: &[u8]) -> Vec<u8> {
        self.packet_number += 1;
        let number = self.packet_number.to_be_bytes();
        let mut header = [&[0x43][..], &self.server_id, &number].concat();
        let mut nonce = self.iv;
        xor(&mut nonce[8..], &number);
        let (nonce, mut payload) = (aead::Nonce::assume_unique_for_key(nonce), frames.to_vec());
        self.key
            .seal_in_place_append_tag(nonce, aead::Aad::from(&header), &mut payload)
            .unwrap();
        let mask = self.header_key.new_mask(&payload[..16]).unwrap();
        header[0] ^= mask[0] & 0x1f;
        xor(&mut header[1 + ID_LENGTH..], &mask[1..]);
        [header, payload].concat()
    }

    /// Puts the frames in as few packets as hold them.
    pub fn packets(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
        let mut payloads = Vec::<Vec<u8>>::new();
        for frame in frames {
            match payloads.last_mut() {
                Some(last) if last.len() + frame.len() <= MAX_PAYLOAD => last.extend(frame),
                _ => payloads.push(frame),
            }
        }
        Vec::from_iter(payloads.iter().map(|payload| self.packet(payload)))
    }
}

fn xor(bytes: &mut [u8], mask: &[u8]) {
    (bytes.iter_mut().zip(mask)).for_each(|(byte, mask)| *byte ^= mask);
}

/// A frame that is a type and fields, all variable-length integers, and then `data`.
pub fn frame(fields: &[u64], data: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &field in fields {
        VarInt::from_u64(field).unwrap().encode(&mut bytes);
    }
    [&bytes, data].concat()
}

/// The ID of the client's unidirectional stream with this index.
pub fn stream_id(index: u64) -> u64 {
    index << 2 | 2
}

pub fn stream_frame(index: u64, offset: u64, data: &[u8], fin: bool) -> Vec<u8> {
    let kind = 0x0e | u64::from(fin);
    frame(&[kind, stream_id(index), offset, data.len() as u64], data)
}
