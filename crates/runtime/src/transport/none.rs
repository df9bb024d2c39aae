//! The way in of a thread that is only a worker.

use std::io;
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_host::EventFd;
use sigverify_pipeline::Intake;

use super::Ingress;

pub(super) struct NoIngress(EventFd);

impl NoIngress {
    pub fn new() -> anyhow::Result<Self> {
        EventFd::new().map(Self).context("cannot make an eventfd")
    }
}

impl Ingress for NoIngress {
    fn waker(&self) -> Waker {
        self.0.waker()
    }

    fn io(&self) -> Option<&'static str> {
        None
    }

    fn receive(&mut self, _: &mut Intake, _: Instant) -> io::Result<usize> {
        Ok(0)
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.0.wait(timeout);
        Ok(())
    }

    fn close(&mut self, _: Option<&mut Intake>, _: Instant) -> io::Result<()> {
        Ok(())
    }
}
