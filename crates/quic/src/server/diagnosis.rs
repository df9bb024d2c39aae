//! Why a sender never got as far as a connection, in terms that an operator can act on.

use std::net::SocketAddr;

use quinn_proto::{ConnectionError, DEFAULT_SUPPORTED_VERSIONS};
use rustls::AlertDescription as Alert;
use sigverify_base::labelled;
use sigverify_transaction::Transaction;

/// An occurrence of one cause, for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint {
    /// The cause's label.
    pub cause: &'static str,
    /// The source address of the datagram, which may be spoofed.
    pub from: SocketAddr,
    /// What happened, and what to do about it.
    pub advice: &'static str,
}

labelled! {
    /// Why a datagram was ignored. Each description goes into the log, as advice.
    BadDatagram {
        /// a transaction came as plain UDP to a QUIC listener; send it over QUIC, or to a udp:// listener
        UdpTransaction = "udp_transaction",
        /// a sender asked for an unknown version of QUIC; it must use version 1
        UnsupportedVersion = "unsupported_version",
        /// a packet came for a connection that has ended, as happens after a restart
        UnknownConnection = "unknown_connection",
        /// a datagram is not QUIC, or belongs to a connection with another server; check the sender's port and protocol
        NotQuic = "not_quic",
    }
}

labelled! {
    /// Why a handshake counted as [`Refusal::HandshakeFailed`](crate::Refusal::HandshakeFailed).
    HandshakeFailure {
        /// a sender asked for another protocol; it must offer the ALPN solana-tpu
        Alpn = "alpn",
        /// a sender showed no client certificate; it must show one, which may be self-signed
        NoCertificate = "no_certificate",
        /// a sender's certificate is unreadable, or the sender does not hold its key
        BadCertificate = "bad_certificate",
        /// a sender has no TLS parameters in common with us; it must offer TLS 1.3, X25519 and Ed25519
        TlsParameters = "tls_parameters",
        /// a sender gave up its handshake; it must accept a self-signed server certificate
        Aborted = "aborted",
        /// a sender's handshake broke the rules of QUIC or TLS
        Protocol = "protocol",
    }
}

/// The first bit of a QUIC packet is set in a long header, which goes on with the version.
pub(super) fn long_header_version(datagram: &[u8]) -> Option<u32> {
    let [first, version @ ..] = *datagram.first_chunk::<5>()?;
    (first & 0x80 != 0).then_some(u32::from_be_bytes(version))
}

impl BadDatagram {
    /// For a datagram that quinn found no connection for, and that gets no stateless reset.
    pub(super) fn of(datagram: &[u8]) -> Self {
        /// RFC 9000 has a client pad its first datagram to this size.
        const MIN_INITIAL: usize = 1200;
        match long_header_version(datagram) {
            _ if Transaction::parse(datagram).is_ok() => Self::UdpTransaction,
            Some(version) if DEFAULT_SUPPORTED_VERSIONS.contains(&version) => {
                Self::UnknownConnection
            }
            Some(_) if datagram.len() >= MIN_INITIAL => Self::UnsupportedVersion,
            _ => Self::NotQuic,
        }
    }
}

impl HandshakeFailure {
    pub(super) fn of(error: &ConnectionError) -> Self {
        let ConnectionError::TransportError(error) = error else {
            return Self::Aborted;
        };
        // QUIC carries a TLS alert as 0x100 plus its number (RFC 9001, section 4.8).
        let alert = u8::try_from(u64::from(error.code).wrapping_sub(0x100));
        match alert.map(Alert::from) {
            Ok(Alert::NoApplicationProtocol) => Self::Alpn,
            Ok(Alert::CertificateRequired) => Self::NoCertificate,
            Ok(Alert::BadCertificate | Alert::DecryptError) => Self::BadCertificate,
            Ok(Alert::HandshakeFailure | Alert::ProtocolVersion) => Self::TlsParameters,
            _ => Self::Protocol,
        }
    }
}
