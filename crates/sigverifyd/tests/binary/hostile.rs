//! The built daemon, against 5,000 hostile QUIC peers at once, of each kind in turn.
//!
//! `cargo test --release --test binary hostile -- --ignored --nocapture`

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use sigverify_harness::{DEADLINE, Daemon, Launch, Peer, wait_for};
use sigverify_quic::{Client, ClientOptions, Driver};
use sigverify_quic_peers::attacks::Attack;
use sigverify_quic_peers::peer::ScriptedPeer;
use sigverify_quic_peers::raw::RawSender;
use sigverify_quic_peers::tls::{Credentials, identity};

const PEERS: u32 = 5000;

/// So many of them have a little stake, 16 for each key, so that every slot is filled.
const STAKED_PEERS: u32 = 2000;

/// Each answers only this often, so that it seems distant and earns the widest window.
const ROUND_TRIP: Duration = Duration::from_millis(400);

/// How long each kind attacks. The daemon begins 1,000 handshakes a second.
const WAVE: Duration = Duration::from_secs(15);

enum Stage {
    Waiting,
    Quinn(Box<ScriptedPeer>),
    Raw(Box<RawSender>, u64),
    Done,
}

struct Hostile {
    socket: UdpSocket,
    credentials: Credentials,
    stage: Stage,
    due: Instant,
    /// The rounds of its attack that it has sent, or in which it has been silent.
    rounds: u64,
}

impl Hostile {
    fn new(attack: Attack, wave: u32, number: u32, to: SocketAddr) -> Self {
        let host = Ipv4Addr::from_bits(127 << 24 | (wave + 1) << 16 | (number + 1));
        let socket = UdpSocket::bind((host, 0)).unwrap();
        socket.connect(to).unwrap();
        socket.set_nonblocking(true).unwrap();
        let key = if number < STAKED_PEERS {
            2 + number / 16
        } else {
            200
        };
        Self {
            socket,
            credentials: attack.credentials(key as u8),
            stage: Stage::Waiting,
            due: Instant::now() + ROUND_TRIP * number / PEERS,
            rounds: 0,
        }
    }

    fn step(&mut self, attack: Attack) {
        let now = Instant::now();
        let datagrams = match &mut self.stage {
            Stage::Raw(raw, credit) => {
                self.rounds += 1;
                attack.datagrams(raw, *credit, self.rounds - 1)
            }
            _ if now < self.due => return,
            Stage::Done => return,
            Stage::Waiting => {
                let to = self.socket.peer_addr().unwrap();
                self.stage =
                    Stage::Quinn(ScriptedPeer::new(&self.credentials, to, None, now).into());
                return self.step(attack);
            }
            Stage::Quinn(_) => self.step_quinn(attack, now),
        };
        datagrams
            .iter()
            .for_each(|bytes| _ = self.socket.send(bytes));
    }

    fn step_quinn(&mut self, attack: Attack, now: Instant) -> Vec<Vec<u8>> {
        let Stage::Quinn(mut peer) = std::mem::replace(&mut self.stage, Stage::Waiting) else {
            unreachable!();
        };
        self.due = now + ROUND_TRIP;
        let mut buffer = [0; 2048];
        while let Ok(length) = self.socket.recv(&mut buffer) {
            peer.receive(&buffer[..length], now);
        }
        if attack == Attack::SilentHandshake && !peer.quic.is_handshaking() {
            self.rounds += 1;
            return Vec::new();
        }
        if attack.follows_the_protocol() && peer.write(b"x", true) {
            while peer.write(b"x", true) {}
            self.rounds += 1;
        }
        let datagrams = peer.poll(now);
        self.stage = match (attack.follows_the_protocol(), peer.error.is_some()) {
            (_, true) => Stage::Waiting,
            // By now it has used the widest window. It stays connected, and holds what it can.
            (true, _) if self.rounds >= 3 && peer.quic.streams().send_streams() == 0 => Stage::Done,
            (true, _) => Stage::Quinn(peer),
            (false, _) => match peer.take_credit() {
                0 => Stage::Quinn(peer),
                credit => Stage::Raw(peer.into_raw().unwrap().into(), credit),
            },
        };
        if self.rounds >= 3 {
            self.due += WAVE;
        }
        datagrams
    }
}

/// Connects again and again until `stop` is closed, and returns how often.
fn keep_connecting(to: SocketAddr, stop: Receiver<()>) -> u32 {
    let options = ClientOptions {
        connections: NonZeroU16::MIN,
        timeout: DEADLINE,
        ..ClientOptions::default()
    };
    for count in 1.. {
        let client = Client::new(to, &identity(1), options);
        let _thread = Driver::client(&client).unwrap();
        wait_for("the staked peer's connection", || {
            assert_eq!(client.take_error(), None, "attempt {count}");
            client.is_connected().then_some(())
        });
        if stop.recv_timeout(Duration::from_millis(250)) != Err(RecvTimeoutError::Timeout) {
            return count;
        }
    }
    unreachable!()
}

fn answered(daemon: &Daemon) -> usize {
    let metrics = daemon.metrics();
    metrics.count("quic_admissions_total") + metrics.count("quic_refusals_total")
}

fn peak_resident_bytes(daemon: &Daemon) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<u64>()
        .unwrap()
        << 10
}

#[test]
#[ignore = "takes minutes, and needs a release build"]
fn memory_stays_bounded_and_a_known_staked_peer_always_connects() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let overrides = tempfile::NamedTempFile::new().unwrap();
    let stake = |key| if key == 1 { 500_000 } else { 4000 } * 1_000_000_000u64;
    let entries = (1..2 + STAKED_PEERS / 16)
        .map(|key| format!("  {}: {}\n", identity(key as u8), stake(key)));
    fs::write(
        &overrides,
        format!("staked_map_id:\n{}", String::from_iter(entries)),
    )
    .unwrap();
    let validator = Peer::new();
    let daemon = Launch::with_defaults()
        .args(&format!(
            "--listen quic://127.0.0.1:0 --forward {}",
            validator.address()
        ))
        .set(&format!("stakes.overrides = {:?}", overrides.path()))
        // These two only help the attackers, on a machine that is slow to run them.
        .set("quic.handshake_timeout = '20s'")
        .set("quic.connections_per_minute = 1000")
        .start();
    let max_memory: bytesize::ByteSize = daemon.fact("max_memory").parse().unwrap();
    let to = daemon.listener(0);
    // Its address becomes known before the attacks.
    let (_, closed) = channel();
    keep_connecting(to, closed);

    for (wave, attack) in (0..).zip(Attack::ALL.into_iter().rev()) {
        let answered_before = answered(&daemon);
        let connections = thread::scope(|scope| {
            let (running, stop) = channel();
            let staked = scope.spawn(move || keep_connecting(to, stop));
            let mut peers: Vec<_> = (0..PEERS)
                .map(|number| Hostile::new(attack, wave, number, to))
                .collect();
            let start = Instant::now();
            while start.elapsed() < WAVE {
                peers.iter_mut().for_each(|peer| peer.step(attack));
                thread::sleep(Duration::from_millis(1));
            }
            drop(running);
            staked.join().unwrap()
        });
        let (resident, slots) = (
            peak_resident_bytes(&daemon),
            daemon.metrics().count("quic_connections"),
        );
        println!(
            "{attack:?}: {} MiB of {max_memory}, {slots} slots in use, {connections} staked connections",
            resident >> 20
        );
        assert!(
            answered(&daemon) >= answered_before + 500,
            "{attack:?} never got going"
        );
        assert!(resident <= max_memory.0, "{attack:?}");
    }
}
