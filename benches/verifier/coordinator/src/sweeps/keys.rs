//! How large the tables are, and how many keys have them. These sweeps choose the defaults.

use anyhow::Result;
use sigverify_ed25519::Backend;

use super::{Bench, Findings, Point};
use crate::contenders::Build::{Instruments, Ordinary};
use crate::contenders::ours;
use crate::rounds::Heat;
use crate::workload::{HOT, NEW, Workload};

/// Teeth and tables.
const KEY_SHAPES: [&str; 8] = ["5x2", "6x2", "7x2", "6x4", "8x2", "7x4", "9x2", "10x2"];
const BASE_SHAPES: [&str; 7] = ["8x2", "10x2", "12x1", "12x2", "14x1", "14x2", "16x1"];

/// More than usual, so that the lead-in brings large tables back into the CPU's caches.
const SIGNATURES: usize = 16_384;

/// A comb's bytes, additions and columns.
fn comb(shape: &str) -> Result<[f64; 3]> {
    Instruments.of(format!("comb {shape}")).query()
}

/// A cache's bytes for `keys` keys of this shape, with their bookkeeping and some to spare.
fn room(keys: usize, shape: &str) -> Result<usize> {
    Ok((keys + keys / 64 + 8) * (comb(shape)?[0] as usize + 512))
}

fn hot(hot_keys: usize) -> Workload {
    Workload { hot_keys, ..HOT }
}

pub fn key_table(bench: &Bench) -> Result<Findings> {
    let workloads = [("hot-256", hot(256)), ("hot-4096", hot(4096))];
    shapes(bench, &workloads, "key", &KEY_SHAPES)
}

pub fn base_table(bench: &Bench) -> Result<Findings> {
    let workloads = [("hot-256", hot(256)), ("new", NEW)];
    shapes(bench, &workloads, "base", &BASE_SHAPES)
}

/// Varies the comb `varied`, and leaves the other at its default.
fn shapes(
    bench: &Bench,
    workloads: &[(&str, Workload)],
    varied: &str,
    shapes: &[&str],
) -> Result<Findings> {
    let mut points = Vec::new();
    for &(series, workload) in workloads {
        let contender = |&shape: &&str| {
            let [key, base] = ["key", "base"].map(|comb| if comb == varied { shape } else { comb });
            let (backend, room) = (Backend::best().name(), room(workload.hot_keys, key)?);
            Ok(Instruments.of(format!("{backend} {room} {key} {base}")))
        };
        let contenders: Vec<_> = shapes.iter().map(contender).collect::<Result<_>>()?;
        let measured = bench.run(&[Heat {
            signatures: if workload.hot_keys > 0 {
                SIGNATURES
            } else {
                SIGNATURES / 4
            },
            ..Heat::new(workload, contenders.clone())
        }])?;
        for (&shape, contender) in shapes.iter().zip(&contenders) {
            let description @ [bytes, additions, _] = comb(shape)?;
            let point = Point::new(series, bytes as usize, &measured[0].nanos(contender));
            let point = point
                .with("shape", shape)
                .with("additions", additions as u64);
            points.push(point.with("default", description == comb(varied)?));
        }
    }
    Ok(points.into_iter().collect())
}

pub fn hot_keys(bench: &Bench) -> Result<Findings> {
    let counts = [1, 16, 256, 1024, 4096, 8192, 32_768];
    let roomy =
        |keys| Ok(Ordinary.of(format!("{} {}", Backend::best().name(), room(keys, "key")?)));
    let roomy: Vec<_> = counts.into_iter().map(roomy).collect::<Result<_>>()?;
    let heats = counts.iter().zip(&roomy).map(|(&keys, roomy)| Heat {
        signatures: SIGNATURES / 2,
        ..Heat::new(hot(keys), [ours(), roomy.clone()])
    });
    let measured = bench.run(&heats.collect::<Vec<_>>())?;

    let mut points = Vec::new();
    for ((keys, roomy), rounds) in counts.into_iter().zip(roomy).zip(measured) {
        points.push(Point::new("default-cache", keys, &rounds.nanos(&ours())));
        points.push(Point::new("room-for-all", keys, &rounds.nanos(&roomy)));
    }
    Ok(points.into_iter().collect())
}
