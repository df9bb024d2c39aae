//! Which contenders are set against which, and the rows that come of it.

use serde::Serialize;
use sigverify_ed25519::Backend;

use crate::contenders::Build::{Native, Ordinary};
use crate::contenders::{Contender, simd};
use crate::rounds::Rounds;
use crate::statistics::{median, quartiles, rounded};
use crate::workload::Workload;

pub const NO_AVX512: &str = "the CPU has no AVX-512 IFMA";

pub struct Comparison {
    pub name: String,
    /// Why this CPU cannot measure it.
    pub obstacle: Option<&'static str>,
    subject: Contender,
    /// The fastest of these is the baseline.
    rivals: Vec<Contender>,
    pub target: Option<f64>,
    aim: Option<f64>,
}

/// A measured ratio; higher is better.
#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub ratio: f64,
    /// The quartiles of the rounds' ratios.
    pub spread: [f64; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aim: Option<f64>,
    baseline: String,
    /// For one signature.
    pub microseconds: f64,
    pub baseline_microseconds: f64,
}

/// On such a CPU, with or without IFMA, the AVX2 backend's only target is twice the portable one.
fn has_avx512f() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub fn comparisons(workload: &Workload) -> Vec<Comparison> {
    let mut all = Vec::new();
    let has_avx512 = Backend::avx512().is_some();
    let avx2_goals = workload.avx2_goals.filter(|_| !has_avx512f());
    for (backend, obstacle, dalek_target, dalek_aim) in [
        (
            "avx512",
            (!has_avx512).then_some(NO_AVX512),
            workload.avx512_target,
            None,
        ),
        (
            "avx2",
            Backend::avx2().is_none().then_some("the CPU has no AVX2"),
            avx2_goals.unzip().0,
            avx2_goals.unzip().1,
        ),
        ("portable", None, workload.portable_target, None),
    ] {
        let against = |label: &str, rivals: &[Contender], target| Comparison {
            name: format!("verifier/{}/{backend}-{label}", workload.name),
            obstacle,
            subject: Ordinary.of(backend),
            rivals: rivals.to_vec(),
            target,
            aim: None,
        };
        let both_builds = |peer| [Ordinary.of(peer), Native.of(peer)];

        if backend == "avx512" {
            let (target, aim) = workload.simd_goals.unzip();
            all.push(Comparison {
                aim,
                ..against("vs-ed25519-simd", &simd(), target)
            });
        }
        all.push(Comparison {
            aim: dalek_aim,
            ..against(
                "vs-ed25519-dalek",
                &both_builds("ed25519-dalek"),
                dalek_target,
            )
        });
        all.push(against(
            "vs-solana-ed25519",
            &both_builds("solana-ed25519"),
            None,
        ));
        if backend == "avx2" && workload.avx2_goals.is_some() {
            all.push(against(
                "vs-portable",
                &[Ordinary.of("portable")],
                Some(2.0),
            ));
        }
        // The slower backends get these only once for each path.
        if (backend == "avx512" && workload.simd_goals.is_some()) || workload.profiled {
            let native = [Native.of(backend)];
            all.push(against("ordinary-vs-native", &native, Some(0.95)));
            if !workload.forged {
                all.push(Comparison {
                    subject: Ordinary.of(format!("{backend}-simd0376")),
                    ..against("simd0376-vs-strict", &[Ordinary.of(backend)], Some(1.0))
                });
            }
        }
    }
    all
}

impl Comparison {
    pub fn contenders(&self) -> impl Iterator<Item = Contender> {
        self.rivals.iter().chain([&self.subject]).cloned()
    }

    pub fn row(&self, rounds: &Rounds) -> Row {
        let baseline = rounds.fastest(&self.rivals);
        let (ours, theirs) = (rounds.nanos(&self.subject), rounds.nanos(baseline));
        Row {
            target: self.target,
            aim: self.aim,
            ..Row::new(&self.name, &ours, baseline, &theirs)
        }
    }
}

impl Row {
    /// From each side's nanoseconds a signature in each round.
    pub fn new(name: &str, ours: &[f64], baseline: impl ToString, theirs: &[f64]) -> Self {
        let ratios = theirs.iter().zip(ours).map(|(theirs, ours)| theirs / ours);
        let [low, ratio, high] = quartiles(ratios).map(rounded);
        let microseconds = |nanos: &[f64]| rounded(median(nanos.iter().copied()) / 1e3);
        Self {
            name: name.to_owned(),
            ratio,
            spread: [low, high],
            target: None,
            aim: None,
            baseline: baseline.to_string(),
            microseconds: microseconds(ours),
            baseline_microseconds: microseconds(theirs),
        }
    }
}
