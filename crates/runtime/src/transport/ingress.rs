//! What a packet thread asks of a transport that receives.

use std::io;
use std::task::Waker;
use std::time::Instant;

use sigverify_pipeline::Intake;
use sigverify_quic::Sleep;

/// One thread's way in, which is also what the thread sleeps on.
pub(crate) trait Ingress {
    /// The thread's one waker. It ends the current [`Self::wait`], or else the next.
    fn waker(&self) -> Waker;

    /// The kernel interface in use, for `sigverify_build_info`.
    fn io(&self) -> Option<&'static str>;

    /// Gives `intake` a bounded amount of what has arrived. Never blocks. Unless this returns 0,
    /// the thread calls it again without waiting.
    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize>;

    /// Answers the senders, once their packets have had the chance to go on.
    fn respond(&mut self, _intake: &mut Intake, _clock: Instant) {}

    /// Sleeps until something arrives, the waker is woken or `sleep` is over. Only a QUIC thread has
    /// destinations whose sockets end a sleep, so any other ingress needs only its timeout.
    fn wait(&mut self, sleep: Sleep) -> io::Result<()>;

    /// Takes nothing new from the network. What was taken already goes to `intake`,
    /// here or through [`Self::receive`].
    fn close(&mut self, intake: Option<&mut Intake>, clock: Instant) -> io::Result<()>;
}
