//! Connection IDs and stateless resets that outlive the process.
//!
//! After a restart, a peer's packets name a connection that nobody knows. A
//! stateless reset (RFC 9000, section 10.3) ends it at once, provided that the
//! new process derives the same reset token. So the keys come from a lasting secret.
//!
//! Threads and replicas share those keys, and each would give out the token of
//! the others' live connections (section 21.11). To prevent that, an ID
//! authenticates the peer's address, and only a packet from there gets a reset.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator, EndpointConfig};
use ring::hmac::{self, HMAC_SHA256, Key};

use crate::lock;

/// An ID is a nonce and a tag, each of this many bytes.
const HALF: usize = 4;

pub struct ConnectionIds {
    tag_key: Key,
    nonce_key: Key,
    /// The peer that the next IDs are for, which quinn does not tell its generator.
    remote: Mutex<SocketAddr>,
}

impl ConnectionIds {
    /// Also returns the configuration of an endpoint that uses them.
    pub fn new(secret: &Key, port: u16, seed: &[u8; 32]) -> (Arc<Self>, EndpointConfig) {
        let derive = |purpose: &str| {
            let key = hmac::sign(secret, format!("{purpose} {port}").as_bytes());
            Key::new(HMAC_SHA256, key.as_ref())
        };
        let ids = Arc::new(Self {
            tag_key: derive("connection id"),
            nonce_key: Key::new(HMAC_SHA256, seed),
            remote: Mutex::new(([0; 4], 0).into()),
        });
        let mut config = EndpointConfig::new(Arc::new(derive("stateless reset")));
        let shared = Arc::clone(&ids);
        config.cid_generator(move || Box::new(Generator(Arc::clone(&shared), 0)));
        // At quinn's 50 a second, resetting every peer would take minutes. No limit is needed,
        // since a reset is shorter than its cause and goes only to a former peer.
        config.min_reset_interval(Duration::ZERO);
        (ids, config)
    }

    /// Call it before anything that may make quinn issue an ID.
    pub fn issue_to(&self, remote: SocketAddr) {
        *lock(&self.remote) = remote;
    }

    /// Whether a packet with a short header carries an ID that was issued to `remote`.
    pub fn was_issued_to(&self, remote: SocketAddr, packet: &[u8]) -> bool {
        (packet.get(1..=2 * HALF)).is_some_and(|id| *id == *self.id(&id[..HALF], remote))
    }

    fn id(&self, nonce: &[u8], remote: SocketAddr) -> ConnectionId {
        let ip = match remote.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let message = [nonce, &ip.octets(), &remote.port().to_be_bytes()].concat();
        let tag = hmac::sign(&self.tag_key, &message);
        ConnectionId::new(&[nonce, &tag.as_ref()[..HALF]].concat())
    }
}

/// The number counts the IDs that it has made.
struct Generator(Arc<ConnectionIds>, u64);

impl ConnectionIdGenerator for Generator {
    fn generate_cid(&mut self) -> ConnectionId {
        let Self(ids, count) = self;
        *count += 1;
        let nonce = hmac::sign(&ids.nonce_key, &count.to_be_bytes());
        ids.id(&nonce.as_ref()[..HALF], *lock(&ids.remote))
    }

    fn cid_len(&self) -> usize {
        2 * HALF
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
