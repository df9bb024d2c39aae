//! Padding a chosen packet, so that datagrams of one size can share a GSO message.
//!
//! quinn can pad every packet or none. But it reserves room for the
//! authentication tag at the end of each, and asks the key how much. So this
//! wraps the key, claims a longer tag, and turns the excess into frames that say nothing.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use quinn_proto::crypto::{
    ClientConfig, CryptoError, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey,
    Session,
};
use quinn_proto::transport_parameters::TransportParameters;
use quinn_proto::{ConnectError, ConnectionId, Side, TransportError};

/// A MAX_DATA frame for a limit of zero, in its longest encoding. A receiver must ignore it
/// (RFC 9000, section 4.1), and skips it sooner than nine PADDING frames, which it parses one by one.
const FILLER: [u8; 9] = [0x10, 0xc0, 0, 0, 0, 0, 0, 0, 0];

/// The padding in one connection's packets. It must not change during `poll_transmit`.
#[derive(Clone, Default)]
pub(crate) struct Padding(Arc<AtomicUsize>);

impl Padding {
    pub(crate) fn set(&self, bytes: usize) {
        self.0.store(bytes, Relaxed);
    }

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// The TLS configuration for the connection that this pads.
    pub(crate) fn wrap(&self, tls: Arc<dyn ClientConfig>) -> Arc<dyn ClientConfig> {
        Arc::new(Padded(tls, self.clone()))
    }

    fn wrap_keys(&self, keys: KeyPair<Box<dyn PacketKey>>) -> KeyPair<Box<dyn PacketKey>> {
        KeyPair {
            local: Box::new(Padded(keys.local, self.clone())),
            remote: keys.remote,
        }
    }
}

struct Padded<T>(T, Padding);

macro_rules! delegate {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $result {
            self.0.$name($($argument),*)
        })*
    };
}

impl PacketKey for Padded<Box<dyn PacketKey>> {
    fn tag_len(&self) -> usize {
        self.0.tag_len() + self.1.get()
    }

    fn encrypt(&self, number: u64, packet: &mut [u8], header_len: usize) {
        let (padding, end) = (self.1.get(), packet.len() - self.0.tag_len());
        if padding > 0 {
            // The padding goes first, since the last frame may run to the end of the packet.
            packet.copy_within(header_len..end - padding, header_len + padding);
            let (frames, rest) = packet[header_len..][..padding].as_chunks_mut();
            frames.fill(FILLER);
            rest.fill(0);
        }
        self.0.encrypt(number, packet, header_len);
    }

    delegate! {
        decrypt(number: u64, header: &[u8], payload: &mut BytesMut) -> Result<(), CryptoError>;
        confidentiality_limit() -> u64;
        integrity_limit() -> u64;
    }
}

impl Session for Padded<Box<dyn Session>> {
    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        self.0.read_handshake(bytes)
    }

    fn write_handshake(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        let Keys { header, packet } = self.0.write_handshake(out)?;
        // The keys for the handshake itself come first, and stay as they are.
        let packet = if self.0.is_handshaking() {
            packet
        } else {
            self.1.wrap_keys(packet)
        };
        Some(Keys { header, packet })
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.0.next_1rtt_keys().map(|keys| self.1.wrap_keys(keys))
    }

    delegate! {
        initial_keys(id: &ConnectionId, side: Side) -> Keys;
        handshake_data() -> Option<Box<dyn Any>>;
        peer_identity() -> Option<Box<dyn Any>>;
        early_crypto() -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)>;
        early_data_accepted() -> Option<bool>;
        is_handshaking() -> bool;
        transport_parameters() -> Result<Option<TransportParameters>, TransportError>;
        is_valid_retry(id: &ConnectionId, header: &[u8], payload: &[u8]) -> bool;
        export_keying_material(out: &mut [u8], label: &[u8], context: &[u8])
            -> Result<(), ExportKeyingMaterialError>;
    }
}

impl ClientConfig for Padded<Arc<dyn ClientConfig>> {
    fn start_session(
        self: Arc<Self>,
        version: u32,
        name: &str,
        parameters: &TransportParameters,
    ) -> Result<Box<dyn Session>, ConnectError> {
        let session = Arc::clone(&self.0).start_session(version, name, parameters)?;
        Ok(Box::new(Padded(session, self.1.clone())))
    }
}
