//! Agave's two clients. Make them on a tokio runtime.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use solana_keypair::Keypair;
use solana_quic_client::nonblocking::quic_client::{self, QuicLazyInitializedEndpoint};
use solana_tls_utils::QuicClientCertificate;
use solana_tpu_client_next::client_builder::{Client, ClientBuilder, TransactionSender};
use solana_tpu_client_next::leader_updater::LeaderUpdater;

/// solana-quic-client, with one connection.
pub struct QuicClient(quic_client::QuicClient);

impl QuicClient {
    /// It sends from 127.0.0.`host`.
    pub fn new(to: SocketAddr, keypair: &Keypair, host: u8) -> Self {
        Self::from_address([127, 0, 0, host].into(), to, keypair)
    }

    pub fn from_address(from: Ipv4Addr, to: SocketAddr, keypair: &Keypair) -> Self {
        let socket = quinn::Endpoint::client((from, 0).into()).unwrap();
        let certificate = Arc::new(QuicClientCertificate::new(Some(keypair)));
        let endpoint = QuicLazyInitializedEndpoint::new(certificate, Some(socket));
        Self(quic_client::QuicClient::new(Arc::new(endpoint), to))
    }

    /// Returns once all are written to streams.
    pub async fn send(&self, transactions: &[Vec<u8>]) -> anyhow::Result<()> {
        let stats = Default::default();
        Ok(self
            .0
            .send_batch(transactions, &stats, Arc::default())
            .await?)
    }
}

/// solana-tpu-client-next, with a leader that never changes.
pub struct NextClient {
    sender: TransactionSender,
    _client: Client,
}

struct Leader(SocketAddr);

#[async_trait::async_trait]
impl LeaderUpdater for Leader {
    fn next_leaders(&mut self, _: usize) -> Vec<SocketAddr> {
        vec![self.0]
    }

    async fn stop(&mut self) {}
}

impl NextClient {
    pub fn new(to: SocketAddr, keypair: &Keypair) -> Self {
        Self::from_address(Ipv4Addr::LOCALHOST, to, keypair, 1 << 16)
    }

    /// It drops the batches that find `queue` others waiting.
    pub fn from_address(from: Ipv4Addr, to: SocketAddr, keypair: &Keypair, queue: usize) -> Self {
        let builder = ClientBuilder::new(Box::new(Leader(to)))
            .bind_socket(UdpSocket::bind((from, 0)).unwrap())
            .identity(keypair)
            .leader_send_fanout(1)
            .worker_channel_size(queue);
        let (sender, _client) = builder.build().unwrap();
        Self { sender, _client }
    }

    /// Returns once they are queued.
    pub async fn send(&self, transactions: Vec<Vec<u8>>) -> anyhow::Result<()> {
        Ok(self.sender.send_transactions_in_batch(transactions).await?)
    }
}
