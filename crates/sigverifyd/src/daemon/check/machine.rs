//! Findings about the CPUs and the memory.

use std::path::Path;
use std::{fs, thread};

use rustix::process::{Resource, getrlimit};
use sigverify_ed25519::Backend;
use sigverify_host::CpuSet;

use super::report::Finding;
use crate::config::options::BackendChoice;
use crate::config::url::Scheme;
use crate::daemon::config::{Threads, size};
use crate::daemon::layout::Layout;
use crate::daemon::plan::Plan;

const HUGE_PAGE_MODE: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

/// The standard streams, the runtime's own, and a few HTTP connections.
const OTHER_FILES: usize = 16;

pub fn backend(choice: BackendChoice) -> Finding {
    let best = Backend::best().name();
    match choice.resolve().map(|backend| backend.name()) {
        Err(error) => Finding::failure(error).fix("use --backend auto"),
        Ok(name) if Backend::avx512().is_none() => Finding::warning(format!(
            "{name}, as this CPU has no AVX-512 IFMA: the same verdicts, several times slower"
        ))
        .fix("use AMD Zen 4, Intel Ice Lake or later, or see if this is enough: sigverifyd bench"),
        Ok(name) if name != best => {
            Finding::warning(format!("{name}, though this CPU can run the faster {best}"))
                .fix("use --backend auto")
        }
        Ok(name) => Finding::ok(format!("{name}, the fastest")),
    }
}

/// Drops a list of cores that is well formed, but not this host's.
pub fn put_aside_missing_cores(settings: &mut Threads) -> Option<Finding> {
    let error = Layout::for_this_host(settings).err()?;
    settings.cores.take_if(|cores| !cores.0.is_empty())?;
    Some(Finding::failure(format!("{error:#}")).fix(use_allowed_cores()))
}

fn use_allowed_cores() -> String {
    sigverify_host::affinity().map_or("leave out --cores".into(), |mask| {
        format!("use --cores {mask}")
    })
}

pub fn cores(layout: &Layout) -> Finding {
    let packet_threads = layout.threads.iter().map(|thread| &thread.cpus);
    let mut all_threads = packet_threads.clone().chain(&layout.quic);
    // On a thread of its own, so that this one keeps its mask.
    let pin_each = || all_threads.try_for_each(sigverify_host::confine);
    if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(pin_each).join()) {
        return Finding::failure(error).fix(use_allowed_cores());
    }

    let threads = layout.threads.len();
    let cpus = CpuSet::from_iter(packet_threads.flat_map(CpuSet::iter)).len();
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

pub fn memory(plan: &Plan) -> Finding {
    match plan.fit_memory() {
        Ok(()) => Finding::ok(format!("at most {}", size(plan.memory()))),
        Err(error) => Finding::failure(error),
    }
}

pub fn huge_pages(plan: &Plan) -> Finding {
    if plan.hot_key_memory == 0 {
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
pub fn open_files(plan: &Plan) -> Option<Finding> {
    let limit = getrlimit(Resource::Nofile).current?;
    let udp = (plan.destinations.iter()).filter(|to| to.scheme == Scheme::Udp);
    let sockets =
        plan.layout.workers * udp.count() + plan.layout.ingest_threads * plan.listen.len();
    // An ingest thread has a ring and an eventfd.
    let needed = sockets + 2 * plan.layout.ingest_threads + OTHER_FILES;
    let enough = (2 * needed).next_power_of_two().max(1024);
    (needed as u64 > limit).then(|| {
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
