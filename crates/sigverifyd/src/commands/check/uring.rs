//! Findings about io_uring, and the locked memory that its rings take.

use std::{fs, io};

use rustix::process::{Resource, getrlimit};
use sigverify_host::EventFd;
use sigverify_runtime::{Scheme, Spec};
use sigverify_udp::{Io, Receiver};

use super::report::{Finding, Level};
use super::sockets::spare_listener;

/// The kernel's default, and room for hundreds of rings.
const AMPLE_MEMLOCK: u64 = 8 << 20;

/// How the daemon would receive.
pub(crate) fn availability(spec: &Spec, problem: Option<Finding>) -> Finding {
    match (problem, spec.io) {
        (Some(finding), _) => finding.fix(likeliest_fix()),
        (None, Io::Uring) => Finding::ok("received a test datagram"),
        (None, Io::Mmsg) => Finding::ok("not used, as recvmmsg was chosen"),
    }
}

fn likeliest_fix() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    if matches!(read("/proc/sys/kernel/io_uring_disabled").trim(), "1" | "2") {
        "sudo sysctl -w kernel.io_uring_disabled=0".into()
    } else if memlock_limit().is_some_and(|limit| limit <= 64 << 10) {
        raise_memlock()
    } else if read("/proc/self/status").contains("Seccomp:\t2") {
        "add SystemCallFilter=@aio to the unit, or the io_uring calls to the container's \
         seccomp profile; or use --io mmsg"
            .into()
    } else {
        "use Linux 6.1 or later, or --io mmsg".into()
    }
}

fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

fn raise_memlock() -> String {
    let bytes = AMPLE_MEMLOCK.max(memlock_limit().unwrap_or(0).saturating_mul(2));
    format!("sudo prlimit --pid $$ --memlock={bytes}, or LimitMEMLOCK={bytes} in the unit")
}

/// Sets up as many rings as the daemon would, since what they cost depends on the kernel.
pub(crate) fn memlock(spec: &Spec) -> Finding {
    let limit = memlock_limit().map_or("unlimited".into(), |limit| {
        bytesize::ByteSize(limit).to_string()
    });
    if spec.io != Io::Uring || spec.layout.ingest_threads(Scheme::Udp) == 0 {
        return Finding::ok(format!("{limit}; only io_uring needs any"));
    }
    let level = if spec.io_may_fall_back {
        Level::Warning
    } else {
        Level::Failure
    };
    match open_rings(spec) {
        Ok(_) => Finding::ok(format!("{limit}, enough for every ingest thread's ring")),
        Err(error) => {
            let text = format!("{limit}, and not every ingest thread got a ring: {error}");
            Finding::new(level, text).fix(raise_memlock())
        }
    }
}

fn open_rings(spec: &Spec) -> io::Result<Vec<Receiver>> {
    let udp = spec.listeners_of(Scheme::Udp);
    let sockets = vec![spare_listener(spec)?; udp.count()];
    let event = EventFd::new()?;
    (0..spec.layout.ingest_threads(Scheme::Udp))
        .map(|_| Receiver::new(&sockets, Io::Uring, event.clone()))
        .collect()
}
