//! Whether memory stays flat through a long mixed flood.

use std::time::{Duration, Instant};

use anyhow::ensure;
use sigverify_traffic::{Profile, Signers, Sizes};

use super::load::{self, BURST, Sink};
use super::{Bench, Rows};
use crate::process::mebibytes;
use rows::Row;

const LIMIT_MIB: f64 = 256.0;
/// Longer than the repeat window, so that every pass is verified afresh.
const PASS_SECONDS: f64 = 3.0;
const SOURCES: u8 = 200;

pub fn soak(bench: &Bench) -> Rows {
    // More signers than the key cache holds, so that it fills up and evicts.
    let valid = Profile {
        signers: Signers::Pool {
            count: 50_000,
            skew: 0.8,
        },
        sizes: Sizes::Uniform(215..=1500),
        ..Profile::default()
    };
    let rate = 2.0 * bench.capacity(&valid)?;
    let mixed = Profile {
        forged: 0.2,
        malformed: 0.1,
        repeated: 0.1,
        ..valid
    };
    let workload = bench.generate(&mixed, (rate * PASS_SECONDS) as usize)?;

    let mut sink = Sink::new(&workload)?;
    let mut daemon = bench.start(&bench.cpus.place(1), &sink, "")?;
    let senders = (2..2 + SOURCES).map(|host| load::sender(host, daemon.listener(0)));
    let mut senders = senders.collect::<anyhow::Result<Vec<_>>>()?;
    let (mut sent, mut forwarded, mut resident) = (0, 0, Vec::new());
    let start = Instant::now();
    for (turn, burst) in workload.packets.chunks(BURST).cycle().enumerate() {
        let due = Duration::from_secs_f64(sent as f64 / rate);
        std::thread::sleep(due.saturating_sub(start.elapsed()));
        load::send(&mut senders[turn % usize::from(SOURCES)], burst)?;
        sent += burst.len();
        forwarded += sink.take(4 * BURST, |_| ())?;
        if start.elapsed().as_secs() > resident.len() as u64 {
            resident.push(mebibytes(daemon.pid(), "VmRSS")?);
            if resident.len() == bench.soak_seconds as usize {
                break;
            }
        }
    }
    let peak = mebibytes(daemon.pid(), "VmHWM")?;
    ensure!(forwarded > 0, "nothing was forwarded");

    let seconds = f64::from(bench.soak_seconds);
    let (halfway, end) = (resident[resident.len() / 2], resident[resident.len() - 1]);
    daemon.stop();
    let rows = [
        Row::new("soak/memory", "256 MiB", [LIMIT_MIB / peak])
            .target(1.0, None)
            .figure("peak_mib", [peak])
            .figure("sent_per_second", [sent as f64 / seconds])
            .figure("forwarded_per_second", [forwarded as f64 / seconds]),
        Row::new("soak/flat", "resident memory halfway", [halfway / end])
            .target(0.99, None)
            .figure("halfway_mib", [halfway])
            .figure("end_mib", [end]),
    ];
    let describe = |row: Row| row.fact("seconds", bench.soak_seconds);
    Ok(rows.map(describe).into())
}
