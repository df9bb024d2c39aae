//! solana-streamer's stake-weighted server, as a validator runs it for its TPU.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, RwLock};

use crossbeam_channel::Receiver;
use sigverify_udp::Listener;
use solana_keypair::{Address, Keypair};
use solana_perf::packet::PacketBatch;
use solana_streamer::nonblocking::swqos::SwQosConfig;
use solana_streamer::quic::{
    QuicStreamerConfig, SpawnServerResult, spawn_stake_weighted_qos_server,
};
use solana_streamer::streamer::StakedNodes;
use tokio_util::sync::CancellationToken;

use sigverify_harness::wait_for;

/// Its one thread runs on the CPUs of the thread that starts it.
pub struct Streamer {
    pub address: SocketAddr,
    /// Unbounded, so that the server never drops what it has read.
    pub batches: Receiver<PacketBatch>,
    cancel: CancellationToken,
    server: Option<SpawnServerResult>,
}

impl Streamer {
    /// With Agave's default limits, on a free port.
    pub fn new(overrides: &[(Address, u64)]) -> Self {
        Self::at(
            ([127, 0, 0, 1], 0).into(),
            overrides,
            SwQosConfig::default(),
        )
    }

    /// With a limit on streams that the one `staked` sender can't reach.
    pub fn unthrottled(staked: Address) -> Self {
        let limits = SwQosConfig {
            max_streams_per_ms: 100_000,
            ..SwQosConfig::default()
        };
        Self::at(([127, 0, 0, 1], 0).into(), &[(staked, 1)], limits)
    }

    pub fn at(address: SocketAddr, overrides: &[(Address, u64)], limits: SwQosConfig) -> Self {
        // With the same socket buffer as the daemon's.
        let listener = wait_for("the port", || {
            Listener::bind(address, &Default::default()).ok()
        });
        let socket = UdpSocket::from(listener.as_fd().try_clone_to_owned().unwrap());
        let stakes = StakedNodes::new(Arc::default(), HashMap::from_iter(overrides.to_vec()));
        let (sender, batches) = crossbeam_channel::unbounded();
        let cancel = CancellationToken::new();
        let config = QuicStreamerConfig {
            stream_receive_window_size: 4096,
            max_stream_data_bytes: 4096,
            ..QuicStreamerConfig::default()
        };
        let server = spawn_stake_weighted_qos_server(
            "streamer",
            "streamer",
            [socket.into()],
            &Keypair::new(),
            sender,
            Arc::new(RwLock::new(stakes)),
            config,
            limits,
            cancel.clone(),
        );
        Self {
            address: listener.local_addr(),
            batches,
            cancel,
            server: Some(server.unwrap()),
        }
    }

    /// The transactions that have come since the last call.
    pub fn arrivals(&self) -> Vec<Vec<u8>> {
        let mut arrivals = Vec::new();
        for batch in self.batches.try_iter() {
            arrivals.extend(batch.iter().map(|packet| packet.data(..).unwrap().to_vec()));
        }
        arrivals
    }
}

impl Drop for Streamer {
    fn drop(&mut self) {
        self.cancel.cancel();
        if let Some(server) = self.server.take() {
            let _ = server.thread.join();
        }
    }
}
