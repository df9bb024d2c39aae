//! What a packet thread asks of a transport that receives.

use std::io;
use std::task::Waker;
use std::time::{Duration, Instant};

use sigverify_pipeline::Intake;
use sigverify_quic::Sleep;

/// One thread's way in, which is also what the thread sleeps on.
pub(crate) trait Ingress {
    /// The thread's one waker. It ends the current [`Self::wait`], or else the next.
    fn waker(&self) -> Waker;

    /// The kernel interface in use, for `sigverify_build_info`.
    fn io(&self) -> Option<&'static str>;

    /// Gives `intake` a bounded amount of what has arrived, and has it dispatch. Never blocks.
    /// Unless this returns 0, the thread calls it again without waiting.
    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize>;

    /// Sleeps until something arrives, the waker is woken or `timeout` has passed.
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;

    /// As [`Self::wait`], and also for the QUIC destinations that `prepare` adds to the sleep.
    /// Only a thread whose way in has a [`Sleep`] is given such destinations.
    fn wait_with(
        &mut self,
        timeout: Duration,
        _prepare: &mut dyn FnMut(&mut Sleep),
    ) -> io::Result<()> {
        self.wait(timeout)
    }

    /// Takes nothing new from the network. What was taken already goes to `intake`,
    /// here or through [`Self::receive`].
    fn close(&mut self, intake: Option<&mut Intake>, clock: Instant) -> io::Result<()>;
}
