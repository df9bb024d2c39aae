//! What resolving asks of the host.

use std::sync::OnceLock;

use sigverify_udp::UringUnavailable;

/// It keeps the result of a probe, so that a reload need not repeat it beside the running threads.
#[derive(Default)]
pub struct Host {
    uring: OnceLock<Result<(), UringUnavailable>>,
}

impl Host {
    pub(super) fn uring(&self) -> &Result<(), UringUnavailable> {
        self.uring.get_or_init(sigverify_udp::probe_uring)
    }

    /// The installed memory, in bytes.
    pub(super) fn memory(&self) -> usize {
        let host = rustix::system::sysinfo();
        host.totalram as usize * host.mem_unit as usize
    }
}
