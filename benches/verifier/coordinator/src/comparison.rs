//! Which contenders are set against which on a workload.

use anyhow::Result;
use rows::Report;
use sigverify_ed25519::Backend;

use crate::contenders::Build::{Native, Ordinary};
use crate::contenders::{Contender, both_builds, simd};
use crate::rounds::{self, Heat};
use crate::workload::Workload;

/// A row's name, our contender, the rivals whose fastest is the baseline, a target and an aim.
type Comparison = (String, Contender, Vec<Contender>, Option<f64>, Option<f64>);

/// On such a CPU, with or without IFMA, the AVX2 backend's only target is twice the portable one.
fn has_avx512f() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn comparisons(workload: &Workload, backend: &str) -> Vec<Comparison> {
    let mut all = Vec::new();
    let mut add = |label, subject: &str, rivals: &[Contender], (target, aim)| {
        let name = format!("{}/{backend}-{label}", workload.name);
        all.push((name, Ordinary.of(subject), rivals.to_vec(), target, aim));
    };
    let dalek_goals = match backend {
        "avx512" => (workload.avx512_target, None),
        "avx2" => workload.avx2_goals.filter(|_| !has_avx512f()).unzip(),
        _ => (workload.portable_target, None),
    };
    if backend == "avx512" {
        add(
            "vs-ed25519-simd",
            backend,
            &simd(),
            workload.simd_goals.unzip(),
        );
    }
    let [dalek, solana] = ["ed25519-dalek", "solana-ed25519"].map(both_builds);
    add("vs-ed25519-dalek", backend, &dalek, dalek_goals);
    add("vs-solana-ed25519", backend, &solana, (None, None));
    if backend == "avx2" && workload.avx2_goals.is_some() {
        add(
            "vs-portable",
            backend,
            &[Ordinary.of("portable")],
            (Some(2.0), None),
        );
    }
    if workload.is_one_path {
        let (native, strict) = ([Native.of(backend)], [Ordinary.of(backend)]);
        add("ordinary-vs-native", backend, &native, (Some(0.95), None));
        let proposed = format!("{backend}-simd0376");
        add("simd0376-vs-strict", &proposed, &strict, (Some(1.0), None));
    }
    all
}

pub fn measure(
    workload: Workload,
    count: usize,
    cpus: &[usize],
    report: &mut Report,
) -> Result<()> {
    let mut all = Vec::new();
    for (name, backend) in [
        ("avx512", Backend::avx512()),
        ("avx2", Backend::avx2()),
        ("portable", Some(Backend::portable())),
    ] {
        let row = format!("{}/{name}", workload.name);
        match backend {
            Some(_) => all.extend(comparisons(&workload, name)),
            None => report.skip(&row, "this CPU cannot run that backend"),
        }
    }
    let contenders = all
        .iter()
        .flat_map(|(_, ours, rivals, ..)| rivals.iter().chain([ours]));
    let rounds = rounds::run(&[Heat::new(workload, contenders.cloned())], count, cpus)?;
    for (name, ours, rivals, target, aim) in &all {
        report.add(rounds[0].row(name, ours, rivals).target(*target, *aim));
    }
    Ok(())
}
