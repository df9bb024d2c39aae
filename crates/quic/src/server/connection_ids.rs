//! Connection IDs and stateless resets that outlive the process.
//!
//! After a restart, a peer's packets name a connection that nobody knows. A
//! stateless reset (RFC 9000, section 10.3) ends it at once, provided that the
//! new process derives the same reset token. So the keys come from a lasting secret.
//!
//! Threads and replicas share those keys, and each would give out the token of
//! the others' live connections (section 21.11). To prevent that, an ID
//! authenticates the peer's address, and only a packet from there gets a reset.
//!
//! Every ID starts with a prefix that anyone can work out. A host that gives one port to both us and a
//! validator steers packets by it, as a QUIC load balancer would.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator, EndpointConfig};
use ring::hmac::{self, HMAC_SHA256, Key};

use crate::identity::ResetSecret;

/// What every connection ID of our server on `port` starts with. The IDs of Agave are random,
/// so one in four billion has it too.
pub fn connection_id_prefix(port: u16) -> [u8; PART] {
    let [high, low] = port.to_be_bytes();
    [b's', b'v', high, low]
}

/// An ID is the prefix, a nonce and a tag, each of this many bytes.
const PART: usize = 4;
const LENGTH: usize = 3 * PART;

pub(crate) struct ConnectionIds {
    prefix: [u8; PART],
    tag_key: Key,
    nonce_key: Key,
}

thread_local! {
    /// The peer that the next IDs are for, which quinn does not tell its generator.
    static REMOTE: Cell<SocketAddr> = Cell::new(([0; 4], 0).into());
}

impl ConnectionIds {
    /// Also returns the configuration of an endpoint that uses them.
    pub(crate) fn new(
        secret: &ResetSecret,
        port: u16,
        seed: &[u8; 32],
    ) -> (Arc<Self>, EndpointConfig) {
        let secret = &Key::new(HMAC_SHA256, secret);
        let derive = |purpose: &str| {
            let key = hmac::sign(secret, format!("{purpose} {port}").as_bytes());
            Key::new(HMAC_SHA256, key.as_ref())
        };
        let ids = Arc::new(Self {
            prefix: connection_id_prefix(port),
            tag_key: derive("connection id"),
            nonce_key: Key::new(HMAC_SHA256, seed),
        });
        let mut config = EndpointConfig::new(Arc::new(derive("stateless reset")));
        let shared = Arc::clone(&ids);
        config.cid_generator(move || Box::new(Generator(Arc::clone(&shared), 0)));
        // At quinn's 50 a second, resetting every peer would take minutes. No limit is needed,
        // since a reset is shorter than its cause and goes only to a former peer.
        config.min_reset_interval(Duration::ZERO);
        (ids, config)
    }

    /// Names the peer for the next IDs. This must come before any call that may make quinn issue one.
    pub(crate) fn issue_to(remote: SocketAddr) {
        REMOTE.set(remote);
    }

    /// Whether a packet with a short header carries an ID that was issued to `remote`.
    pub(crate) fn was_issued_to(&self, remote: SocketAddr, packet: &[u8]) -> bool {
        let is_ours = |id: &[u8]| *id == *self.id(&id[PART..2 * PART], remote);
        packet.get(1..=LENGTH).is_some_and(is_ours)
    }

    fn id(&self, nonce: &[u8], remote: SocketAddr) -> ConnectionId {
        let ip = match remote.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let message = [nonce, &ip.octets(), &remote.port().to_be_bytes()].concat();
        let tag = hmac::sign(&self.tag_key, &message);
        ConnectionId::new(&[&self.prefix, nonce, &tag.as_ref()[..PART]].concat())
    }
}

/// The number counts the IDs that the generator has made.
struct Generator(Arc<ConnectionIds>, u64);

impl ConnectionIdGenerator for Generator {
    fn generate_cid(&mut self) -> ConnectionId {
        let Self(ids, count) = self;
        *count += 1;
        let nonce = hmac::sign(&ids.nonce_key, &count.to_be_bytes());
        ids.id(&nonce.as_ref()[..PART], REMOTE.get())
    }

    fn cid_len(&self) -> usize {
        LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
