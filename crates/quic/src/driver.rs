//! A client or a server on a thread of its own, for programs that have no runtime.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use sigverify_udp::Listener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use crate::{Client, Consumer, Server, ServerState};

/// Dropping it closes the connections, and waits for the thread to end.
pub struct Driver {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Driver {
    /// Keeps the client's connections up.
    pub fn client(client: &Client) -> io::Result<Self> {
        let client = client.clone();
        Self::start(runtime()?, |stopped| async move {
            let close = async {
                let _ = stopped.await;
                client.close();
            };
            tokio::join!(client.run(), close);
        })
    }

    /// Gives `consumer` the transactions that come to `listener`.
    pub fn server(
        listener: Listener,
        state: Arc<ServerState>,
        mut consumer: impl Consumer + Send + 'static,
    ) -> io::Result<Self> {
        let runtime = runtime()?;
        let mut server = {
            let _context = runtime.enter();
            Server::new(&listener, state)?
        };
        Self::start(runtime, |stopped| async move {
            let serve = async {
                loop {
                    server.step(&mut consumer);
                    Server::wait(std::slice::from_ref(&server)).await;
                }
            };
            tokio::select! {
                _ = stopped => server.close(&mut consumer),
                () = serve => {}
            }
        })
    }

    fn start<F: Future<Output = ()>>(
        runtime: Runtime,
        work: impl FnOnce(oneshot::Receiver<()>) -> F + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("quic".into());
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread.spawn(move || runtime.block_on(work(stopped)))?),
        })
    }
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.stop = None;
        // A panic there has been reported already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
