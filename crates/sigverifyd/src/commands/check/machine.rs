//! Findings about the CPUs and the memory.

use std::path::Path;
use std::{fs, thread};

use sigverify_ed25519::Backend;
use sigverify_host::CpuSet;
use sigverify_runtime::{Layout, Placement, Scheme, Spec};

use super::report::Finding;
use crate::config::options::BackendChoice;
use crate::config::{self, Plan, size};

const HUGE_PAGE_MODE: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

pub(crate) fn backend(choice: BackendChoice) -> Finding {
    let best = Backend::best().name();
    match choice.resolve().map(|backend| backend.name()) {
        Err(error) => Finding::failure(error).fix("use --backend auto"),
        Ok(name) if Backend::best() == Backend::portable() => Finding::warning(format!(
            "{name}, as this CPU has neither AVX-512 IFMA nor AVX2: the same verdicts, several times slower"
        ))
        .fix("use AMD Zen 4, Intel Ice Lake or later, or see if this is enough: sigverifyd bench"),
        Ok(name) if name != best => {
            Finding::warning(format!("{name}, though this CPU can run the faster {best}"))
                .fix("use --backend auto")
        }
        Ok(name) => Finding::ok(format!("{name}, the fastest")),
    }
}

fn use_allowed_cores() -> String {
    sigverify_host::affinity().map_or("leave out --cores".into(), |mask| {
        format!("use --cores {mask}")
    })
}

pub(crate) fn cores(layout: &Layout, problem: Option<Finding>) -> Finding {
    if let Some(finding) = problem {
        return finding.fix(use_allowed_cores());
    }
    let mut all_threads = layout.threads().iter().map(Placement::cpus);
    // The pinning is tried on a thread of its own, so that this thread keeps its mask.
    let pin_each = || all_threads.try_for_each(sigverify_host::confine);
    if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(pin_each).join()) {
        return Finding::failure(error).fix(use_allowed_cores());
    }

    // QUIC threads are not counted, since on a small host they are meant to share a CPU.
    let packet_threads = layout
        .threads()
        .iter()
        .filter(|thread| thread.scheme() != Some(Scheme::Quic));
    let threads = packet_threads.clone().count();
    let cpus = packet_threads
        .flat_map(|thread| thread.cpus().iter())
        .collect::<CpuSet>()
        .len();
    let limit = sigverify_host::cpu_limit(Path::new("/"));
    if threads > cpus {
        Finding::warning(format!("{layout}: threads take turns on a CPU"))
            .fix("leave out --workers and --ingest-threads, or give more --cores")
    } else if let Some(limit) = limit.filter(|&limit| limit < threads as f64) {
        Finding::warning(format!(
            "{layout}: the cgroup allows only {limit:.2} CPUs, so under load they will be paused"
        ))
        .fix(format!(
            "set CPUQuota={threads}00% in the unit, or --cpus {threads} on the container"
        ))
    } else {
        Finding::ok(layout)
    }
}

pub(crate) fn memory(plan: &Plan) -> Finding {
    Finding::ok(format!("at most {}", size(plan.max_memory())))
}

pub(crate) fn huge_pages(spec: &Spec) -> Finding {
    if spec.hot_key_memory == 0 {
        return Finding::ok("not needed, as hot keys are off");
    }
    judge_huge_pages(&fs::read_to_string(HUGE_PAGE_MODE).unwrap_or_default())
}

/// `modes` is like "always [madvise] never".
fn judge_huge_pages(modes: &str) -> Finding {
    let slower = "so lookups in the hot-key tables will be slower";
    match modes.split(['[', ']']).nth(1) {
        Some("never") => Finding::warning(format!("transparent huge pages are off, {slower}"))
            .fix(format!("echo madvise | sudo tee {HUGE_PAGE_MODE}")),
        Some(mode) => Finding::ok(format!("transparent ({mode}), for the hot-key tables")),
        None => Finding::warning(format!("the kernel shows none, {slower}"))
            .fix("use a kernel with CONFIG_TRANSPARENT_HUGEPAGE, and let the daemon see /sys"),
    }
}

/// A finding only if the limit is too low, which takes many workers and destinations.
pub(crate) fn open_files(spec: &Spec) -> Option<Finding> {
    let (needed, limit) = config::open_files(spec);
    let enough = (2 * needed).next_power_of_two().max(1024);
    (needed > limit).then(|| {
        Finding::failure(format!("about {needed} are needed, and {limit} allowed")).fix(format!(
            "ulimit -n {enough}, or LimitNOFILE={enough} in the unit"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::super::report::Level;
    use super::*;

    #[test]
    fn huge_pages_are_judged_by_the_mode_in_force() {
        for (modes, level, fix) in [
            ("[always] madvise never\n", Level::Ok, ""),
            ("always [madvise] never\n", Level::Ok, ""),
            ("always madvise [never]\n", Level::Warning, "echo madvise"),
            ("", Level::Warning, "use a kernel"),
        ] {
            let finding = judge_huge_pages(modes);
            assert_eq!(finding.level, level, "{modes}");
            assert!(finding.fix.unwrap_or_default().starts_with(fix), "{modes}");
        }
    }
}
