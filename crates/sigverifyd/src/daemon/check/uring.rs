//! Findings about io_uring, and the locked memory that its rings take.

use std::{fs, io};

use rustix::process::{Resource, getrlimit};
use sigverify_host::Doorbell;
use sigverify_udp::{Io, Receiver};

use super::overhear::overhear;
use super::report::{Finding, Level};
use super::sockets::spare_listener;
use crate::config::url::Scheme;
use crate::daemon::config::IoChoice;
use crate::daemon::plan::{self, Plan};

/// The kernel's default, and room for hundreds of rings.
const AMPLE_MEMLOCK: u64 = 8 << 20;

/// How the daemon would receive, and the finding that says so.
pub fn availability(choice: IoChoice) -> (Io, Finding) {
    let (io, mut warnings) = overhear(|| plan::io(choice));
    let finding = match (&io, warnings.pop()) {
        (Ok(Io::Uring), _) => Finding::ok("received a test datagram"),
        (Ok(Io::Mmsg), None) => Finding::ok("not used, as recvmmsg was chosen"),
        (Ok(Io::Mmsg), Some(warning)) => Finding::warning(warning).fix(likeliest_fix()),
        (Err(error), _) => Finding::failure(error).fix(likeliest_fix()),
    };
    (io.unwrap_or(Io::Mmsg), finding)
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
pub fn memlock(choice: IoChoice, io: Io, plan: &Plan) -> Finding {
    let limit = memlock_limit().map_or("unlimited".into(), |limit| {
        bytesize::ByteSize(limit).to_string()
    });
    if io != Io::Uring || plan.layout.udp_threads() == 0 {
        return Finding::ok(format!("{limit}; only io_uring needs any"));
    }
    let level = match choice {
        IoChoice::Uring => Level::Failure,
        _ => Level::Warning,
    };
    match open_rings(plan) {
        Ok(_) => Finding::ok(format!("{limit}, enough for every ingest thread's ring")),
        Err(error) => {
            let text = format!("{limit}, and not every ingest thread got a ring: {error}");
            Finding::new(level, text).fix(raise_memlock())
        }
    }
}

fn open_rings(plan: &Plan) -> io::Result<Vec<Receiver>> {
    let udp = (plan.listen.iter()).filter(|(scheme, _)| *scheme == Scheme::Udp);
    let sockets = vec![spare_listener(plan)?; udp.count()];
    let doorbell = Doorbell::new()?;
    (0..plan.layout.udp_threads())
        .map(|_| Receiver::new(&sockets, Io::Uring, doorbell.clone()))
        .collect()
}
