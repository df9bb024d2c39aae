//! TLS as the TPU uses it. A certificate is only a wrapper around an Ed25519
//! key; what proves the key is the peer's signature over the handshake.

use std::sync::Arc;

use quinn_proto::Connection;
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::version::TLS13;
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::Identity;

const ALPN: &[u8] = b"solana-tpu";

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const OBJECT_ID: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const DNS_NAME: u8 = 0x82;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;

/// The algorithm identifier 1.3.101.112.
const ED25519: &[u8] = &[SEQUENCE, 5, OBJECT_ID, 3, 43, 101, 112];

/// One DER value, of less than 256 bytes.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length: &[u8] = match body.len() as u8 {
        short @ ..0x80 => &[short],
        long => &[0x81, long],
    };
    [&[tag], length, &body].concat()
}

fn public_key_info(key: &[u8; 32]) -> Vec<u8> {
    der(SEQUENCE, &[ED25519, &der(BIT_STRING, &[&[0], key])])
}

impl Identity {
    /// Its X.509 certificate, in DER. Every field has the value that Agave gives
    /// it, the void signature included, in case a peer compares rather than parses.
    pub fn certificate(&self) -> Vec<u8> {
        let common_name = der(OBJECT_ID, &[&[85, 4, 3]]);
        let issuer = der(
            SEQUENCE,
            &[&common_name, &der(UTF8_STRING, &[b"Solana node"])],
        );
        let from = der(UTC_TIME, &[b"700101000000Z"]);
        let until = der(GENERALIZED_TIME, &[b"40960101000000Z"]);
        let extension = |number: u8, content: &[u8]| {
            let (id, critical) = (der(OBJECT_ID, &[&[85, 29, number]]), [1, 1, 0xff]);
            let value = der(OCTET_STRING, &[&der(SEQUENCE, &[content])]);
            der(SEQUENCE, &[&id, &critical, &value])
        };
        let other_name = extension(17, &der(DNS_NAME, &[b"localhost"]));
        let no_authority = extension(19, &[]);
        let fields: [&[u8]; _] = [
            &der(VERSION, &[&der(INTEGER, &[&[2]])]),
            &der(INTEGER, &[&[1; 8]]),
            ED25519,
            &der(SEQUENCE, &[&der(SET, &[&issuer])]),
            &der(SEQUENCE, &[&from, &until]),
            &der(SEQUENCE, &[]),
            &public_key_info(&self.public_key()),
            &der(EXTENSIONS, &[&der(SEQUENCE, &[&other_name, &no_authority])]),
        ];
        let signature = der(BIT_STRING, &[&[0], &[0xff; 64]]);
        der(SEQUENCE, &[&der(SEQUENCE, &fields), ED25519, &signature])
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        let secret = der(OCTET_STRING, &[&der(OCTET_STRING, &[&self.seed])]);
        let pkcs8 = der(SEQUENCE, &[&der(INTEGER, &[&[0]]), ED25519, &secret]);
        PrivateKeyDer::Pkcs8(pkcs8.into())
    }
}

/// Uses the parser that finds the key for the signature check, so that the two can't disagree.
fn key_in(certificate: &CertificateDer) -> Option<[u8; 32]> {
    let parsed = ParsedCertificate::try_from(certificate).ok()?;
    let info = parsed.subject_public_key_info();
    let key = *info.last_chunk()?;
    (*info == public_key_info(&key)).then_some(key)
}

/// The peer's identity, which is proven only once the connection is established.
/// As with Agave, a peer has one only if it shows a single Ed25519 certificate.
pub(crate) fn peer_key(connection: &Connection) -> Option<[u8; 32]> {
    let chain = connection.crypto_session().peer_identity()?;
    match &chain.downcast_ref::<Vec<CertificateDer>>()?[..] {
        [certificate] => key_in(certificate),
        _ => None,
    }
}

#[allow(deprecated, reason = "ring has no post-quantum keys, nor has the TPU")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        // The fastest first.
        cipher_suites: vec![
            ring::cipher_suite::TLS13_AES_128_GCM_SHA256,
            ring::cipher_suite::TLS13_AES_256_GCM_SHA384,
            ring::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        kx_groups: vec![ring::kx_group::X25519],
        ..ring::default_provider()
    })
}

pub(crate) fn server(identity: &Identity) -> Arc<QuicServerConfig> {
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .expect("the cipher suites are for TLS 1.3")
        .with_client_cert_verifier(AnyKey::new())
        .with_single_cert(vec![identity.certificate().into()], identity.private_key())
        .expect("the certificate holds the key");
    config.alpn_protocols = vec![ALPN.into()];
    config.ignore_client_order = true;
    // Without resumption, every connection proves its key afresh.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Arc::new(config.try_into().expect("AES-128-GCM is offered"))
}

pub(crate) fn client(identity: &Identity) -> Arc<QuicClientConfig> {
    let mut config = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .expect("the cipher suites are for TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(AnyKey::new())
        .with_client_auth_cert(vec![identity.certificate().into()], identity.private_key())
        .expect("the certificate holds the key");
    config.alpn_protocols = vec![ALPN.into()];
    config.resumption = Resumption::disabled();
    Arc::new(config.try_into().expect("AES-128-GCM is offered"))
}

/// Accepts any certificate. A peer whose key is Ed25519 must prove that it holds it.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl AnyKey {
    fn new() -> Arc<Self> {
        Arc::new(Self(provider().signature_verification_algorithms))
    }
}

/// The methods that the two verifier traits have in common.
macro_rules! check_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("QUIC needs TLS 1.3".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match key_in(certificate) {
                Some(_) => verify_tls13_signature(message, certificate, signature, &self.0),
                // Any other key is never taken as an identity, so its signature would
                // prove nothing, and checking a large one would let a flood burn our CPU.
                None => Ok(HandshakeSignatureValid::assertion()),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_schemes()
        }
    };
}

impl ClientCertVerifier for AnyKey {
    check_handshake_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        ParsedCertificate::try_from(certificate).map(|_| ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for AnyKey {
    check_handshake_signatures!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}
