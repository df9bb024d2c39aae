//! A pool or a server on a thread of its own, for tools and tests.

use std::io;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sigverify_base::SendStatus;
use sigverify_host::EventFd;
use sigverify_udp::Listener;

use crate::client::{ClientOptions, Pool, PoolStatus};
use crate::identity::Identity;
use crate::server::{Consumer, Server, ServerState};
use crate::sleep::Sleep;

/// Servers and pools end a sleep sooner than this by themselves.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// A [`Pool`] that any thread can send through, while a [`Driver`] does the rest. Clones share it.
#[derive(Clone)]
pub struct Client {
    pool: Arc<Mutex<Pool>>,
    status: Arc<PoolStatus>,
    driver: Arc<OnceLock<EventFd>>,
}

impl Client {
    /// Nothing happens until it is given to [`Driver::client`].
    pub fn new(destination: SocketAddr, identity: &Identity, options: ClientOptions) -> Self {
        let pool = Pool::new(destination, identity, options);
        Self {
            status: Arc::clone(pool.status()),
            pool: Arc::new(Mutex::new(pool)),
            driver: Arc::default(),
        }
    }

    /// As [`Pool::send`].
    pub fn send<'a>(
        &self,
        transactions: impl IntoIterator<Item = &'a [u8]>,
        report: impl FnMut(SendStatus),
    ) -> usize {
        let count = lock(&self.pool).send(transactions, report);
        if count > 0 {
            self.wake_driver();
        }
        count
    }

    /// As [`Pool::close`]. The driver's thread ends with the connections.
    pub fn close(&self) {
        lock(&self.pool).close();
        self.wake_driver();
    }

    fn wake_driver(&self) {
        self.driver.get().inspect(|event| event.wake());
    }
}

impl Deref for Client {
    type Target = PoolStatus;

    fn deref(&self) -> &PoolStatus {
        &self.status
    }
}

/// A thread that drives one client or one server. Dropping it closes the connections, and waits for the thread to end.
pub struct Driver {
    is_stopping: Arc<AtomicBool>,
    event: EventFd,
    thread: Option<JoinHandle<()>>,
}

impl Driver {
    /// Keeps the client's connections up. A client can have only one driver.
    pub fn client(client: &Client) -> io::Result<Self> {
        let (event, pool) = (EventFd::new()?, Arc::clone(&client.pool));
        client.driver.get_or_init(|| event.clone());
        Self::start(event, move |is_stopping, sleep| {
            let mut pool = lock(&pool);
            if is_stopping {
                pool.close();
            }
            pool.receive();
            pool.transmit();
            pool.prepare(sleep);
            !pool.is_closed()
        })
    }

    /// Gives `consumer` the transactions that come to `listener`.
    pub fn server(
        listener: Listener,
        state: Arc<ServerState>,
        mut consumer: impl Consumer + Send + 'static,
    ) -> io::Result<Self> {
        let mut server = Server::new(&listener, state)?;
        Self::start(EventFd::new()?, move |is_stopping, sleep| {
            if is_stopping {
                server.close(&mut consumer);
            } else {
                server.receive(&mut consumer);
                server.respond(&mut consumer);
                server.prepare(sleep);
            }
            !is_stopping
        })
    }

    /// The thread calls `step` and sleeps, until `step` returns false.
    fn start(
        event: EventFd,
        mut step: impl FnMut(bool, &mut Sleep) -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let is_stopping = Arc::<AtomicBool>::default();
        let (flag, waker) = (Arc::clone(&is_stopping), event.clone());
        let run = move || {
            loop {
                let mut sleep = Sleep::new(LONGEST_SLEEP);
                if !step(flag.load(Relaxed), &mut sleep) {
                    return;
                }
                sleep.run(&waker);
            }
        };
        Ok(Self {
            is_stopping,
            event,
            thread: Some(thread::Builder::new().name("quic".into()).spawn(run)?),
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        self.event.wake();
        // A panic there has been reported already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Ignores poisoning: a panic ends the process anyway, and statistics stay readable until then.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
