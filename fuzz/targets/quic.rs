//! The QUIC server's state machine, against peers that follow the input as a script.
//!
//! Whatever they do, the server delivers only what was sent and granted, holds no
//! memory that it does not account for, serves a staked bystander, and frees everything.

#![no_main]

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use sigverify_quic::{Account, Consumer, Limits, MAX_STREAM_BYTES, Peer, ServerCount};
use sigverify_quic_peers::network::{MILLISECOND, Network, SECOND};
use sigverify_quic_peers::raw::{RawSender, frame, stream_frame, stream_id};
use sigverify_quic_peers::tls::{Credentials, identity};

const BYSTANDER: u8 = 1;
const MAX_ACTIONS: usize = 64;

/// The endpoint's own lists, which belong to no connection.
const ENDPOINT_BYTES: i64 = 64 << 10;

/// What every stream holds at these offsets. It has no zero, so a hole shows.
fn contents(offset: usize, length: usize) -> Vec<u8> {
    Vec::from_iter((offset..offset + length).map(|at| (at % 251) as u8 + 1))
}

#[derive(Default)]
struct Checker {
    /// The most credit for one request.
    stinginess: Option<u32>,
    down: bool,
    limits: Option<Limits>,
    /// Whether bytes of the input were sent as frames, so that streams may hold anything.
    any_contents: bool,
    /// Where streams were finished. One of any other length was delivered cut short.
    final_sizes: BTreeSet<usize>,
    granted: u64,
    taken: u64,
    from_bystander: u64,
}

impl Consumer for Checker {
    fn take(&mut self, peer: &Peer, _: &Account, transaction: &[u8]) {
        self.taken += 1;
        self.from_bystander += u64::from(peer.weight == Some(900_000));
        assert!(self.taken <= self.granted && !self.down);
        assert!(transaction.len() <= MAX_STREAM_BYTES);
        if !self.any_contents {
            assert!(self.final_sizes.contains(&transaction.len()));
            assert_eq!(transaction, contents(0, transaction.len()));
        }
    }

    fn stream_credit(&mut self, _: &Peer, _: &Account, window: u32, unused: u32) -> u32 {
        let wanted = window - unused;
        let credit = self.stinginess.map_or(wanted, |most| most.min(wanted));
        self.granted += u64::from(credit);
        credit
    }

    fn limits(&self) -> Option<Limits> {
        self.limits
    }

    fn is_available(&self) -> bool {
        !self.down
    }
}

struct Script {
    network: Network<Checker>,
    /// The peer that quinn drives, and the one that the input writes frames for.
    honest: SocketAddr,
    raw: Option<(SocketAddr, RawSender)>,
}

impl Script {
    fn set_stakes(&self, staked: u8) {
        let stakes =
            [(BYSTANDER, 9), (staked, 1)].map(|(key, stake)| (identity(key).public_key(), stake));
        self.network
            .state
            .set_stakes(Arc::new(stakes.into_iter().collect()));
    }

    fn act(&mut self, input: &mut Unstructured) -> Result<()> {
        let network = &mut self.network;
        match input.int_in_range(0..=15)? {
            0 => {
                self.honest = network.dial(
                    input.int_in_range(2..=3)?,
                    &Credentials::of(input.int_in_range(2..=3)?),
                )
            }
            1 => {
                self.raw = (network.take_over(self.honest))
                    .map(|raw| (self.honest, raw))
                    .or(self.raw.take())
            }
            2 => {
                let (bytes, finish) = (
                    contents(0, input.int_in_range(0..=5000)?),
                    input.arbitrary::<bool>()?,
                );
                network
                    .consumer
                    .final_sizes
                    .extend(finish.then_some(bytes.len()));
                if let Some(peer) = network.peers.get_mut(&self.honest) {
                    (0..input.int_in_range(1..=8)?).for_each(|_| _ = peer.write(&bytes, finish));
                }
            }
            3 => network.tick = input.int_in_range(1..=3000)? * MILLISECOND,
            4 => {
                network.path.loss = f64::from(input.int_in_range(0..=4u8)?) / 10.0;
                network.path.jitter = input.int_in_range(0..=400)? * MILLISECOND;
            }
            5 => network.consumer.stinginess = input.arbitrary::<Option<u8>>()?.map(u32::from),
            6 => network.consumer.down ^= true,
            7 => self.set_stakes(input.int_in_range(2..=4)?),
            8 => {
                network.consumer.limits = Some(Limits {
                    staked_connections: input.int_in_range(0..=2)?,
                    unstaked_connections: input.int_in_range(0..=2)?,
                    handshakes: input.int_in_range(1..=16)?,
                    unfinished_streams: input.int_in_range(1..=200)?,
                    ..Limits::default()
                })
            }
            9 => network.inject(self.honest, [some_bytes(input)?]),
            _ => {
                let frames = self.frames(input)?;
                if let Some((address, raw)) = &mut self.raw {
                    self.network.inject(*address, raw.packets(frames));
                }
            }
        }
        if input.arbitrary()? {
            self.network.step();
        }
        Ok(())
    }

    /// A run of like frames, over consecutive streams or offsets.
    fn frames(&mut self, input: &mut Unstructured) -> Result<Vec<Vec<u8>>> {
        let (kind, count) = (input.int_in_range(0..=7)?, input.int_in_range(1..=40u64)?);
        let (index, index_step) = (input.int_in_range(0..=130u64)?, input.int_in_range(0..=1)?);
        let (offset, offset_step) = (input.int_in_range(0..=4200u64)?, input.int_in_range(0..=3)?);
        let length = input.int_in_range(0..=1300)?;
        if kind == 7 {
            self.network.consumer.any_contents = true;
            return Ok(vec![some_bytes(input)?; count as usize]);
        }
        let frames = (0..count).map(|n| (index + n * index_step, offset + n * offset_step));
        if kind == 0 {
            let sizes = frames.clone().map(|(_, offset)| offset as usize + length);
            self.network.consumer.final_sizes.extend(sizes);
        }
        Ok(Vec::from_iter(frames.map(|(index, offset)| match kind {
            0..=3 => stream_frame(index, offset, &contents(offset as usize, length), kind == 0),
            // RESET_STREAM, ACK and RETIRE_CONNECTION_ID.
            4 => frame(&[0x04, stream_id(index), 0, offset], &[]),
            5 => frame(&[0x02, index, 0, 0, offset.min(index)], &[]),
            _ => frame(&[0x19, index], &[]),
        })))
    }

    /// Ends the faults, and checks that the server has recovered from them.
    fn finish(mut self) {
        self.set_stakes(2);
        let network = &mut self.network;
        network.consumer.limits = Some(Limits::default());
        (network.consumer.down, network.consumer.stinginess) = (false, None);
        (network.path, network.tick) = (Default::default(), 100 * MILLISECOND);
        network.run_for(1200 * MILLISECOND);
        let bystander = network.dial(1, &Credentials::of(BYSTANDER));
        network.run_for(SECOND);
        network.consumer.final_sizes.insert(200);
        assert!(network.peer(bystander).write(&contents(0, 200), true));
        network.step();
        assert_eq!(network.consumer.from_bystander, 1);

        network.peers.clear();
        network.tick = 100 * SECOND;
        network.run_for(400 * SECOND);
        let stats = network.state.stats();
        let held = (
            stats[ServerCount::StakedConnections],
            stats[ServerCount::UnstakedConnections],
            stats[ServerCount::Handshakes],
        );
        assert_eq!((held, network.server.connection_memory()), ((0, 0, 0), 0));
        assert!(
            network.unaccounted <= ENDPOINT_BYTES,
            "{}",
            network.unaccounted
        );
    }
}

fn some_bytes(input: &mut Unstructured) -> Result<Vec<u8>> {
    let length = input.int_in_range(1..=1300)?;
    Ok(input.bytes(length.min(input.len()))?.into())
}

fuzz_target!(|bytes: &[u8]| {
    let mut network = Network::new(0, Limits::default(), Checker::default());
    let [raw, honest] = [2, 3].map(|key| network.dial(key.into(), &Credentials::of(key)));
    network.run_for(4 * MILLISECOND);
    let raw = network.take_over(raw).map(|sender| (raw, sender));
    let (mut script, mut input) = (
        Script {
            network,
            honest,
            raw,
        },
        Unstructured::new(bytes),
    );
    for _ in 0..MAX_ACTIONS {
        if input.is_empty() || script.act(&mut input).is_err() {
            break;
        }
    }
    script.finish();
});
