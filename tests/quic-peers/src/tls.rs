//! A TLS client that shows whatever certificates a test gives it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use sigverify_quic::Identity;

pub fn identity(number: u8) -> Identity {
    Identity::from_seed([number; 32])
}

#[derive(Clone)]
pub struct Credentials {
    /// The private key, in PKCS #8.
    pub key: Vec<u8>,
    pub chain: Vec<Vec<u8>>,
    pub alpn: &'static str,
}

impl Credentials {
    /// What an honest client with this [`identity`] has.
    pub fn of(number: u8) -> Self {
        let pkcs8 = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
        Self {
            key: [&pkcs8[..], &[number; 32]].concat(),
            chain: vec![identity(number).certificate()],
            alpn: "solana-tpu",
        }
    }
}

#[allow(deprecated, reason = "ring is the only provider here")]
pub fn client_config(credentials: &Credentials) -> ClientConfig {
    use rustls::crypto::ring::{cipher_suite, default_provider, sign};
    let key = sign::any_supported_type(&PrivatePkcs8KeyDer::from(&credentials.key[..]).into());
    let chain = credentials.chain.iter().cloned().map(CertificateDer::from);
    let certified = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key.unwrap()));
    let mut provider = default_provider();
    provider.cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Trusting))
        .with_client_cert_resolver(Arc::new(certified));
    config.alpn_protocols = vec![credentials.alpn.into()];
    config
}

#[derive(Debug)]
struct Trusting;

impl ServerCertVerifier for Trusting {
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

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unreachable!()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
