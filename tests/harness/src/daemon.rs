//! The daemon's process, its log and its HTTP port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::Signal;
use serde_json::Value;
use sigverify_traffic::{Fate, Generated};

use crate::{DEADLINE, Metrics, Response, http_get, wait_for};

/// A running daemon, which is killed if the test fails.
pub struct Daemon {
    child: Child,
    log: Arc<Mutex<Vec<String>>>,
    log_reader: Option<JoinHandle<()>>,
}

impl Daemon {
    /// The command must ask for a JSON log.
    pub fn spawn(command: Command) -> Self {
        let daemon = Self::spawn_unready(command);
        daemon.logged("started");
        daemon
    }

    pub fn spawn_unready(mut command: Command) -> Self {
        let mut daemon = Self::adopt(command.stderr(Stdio::piped()).spawn().unwrap(), Vec::new());
        let (lines, log) = (
            BufReader::new(daemon.child.stderr.take().unwrap()).lines(),
            Arc::clone(&daemon.log),
        );
        let read = move || {
            lines
                .map_while(Result::ok)
                .for_each(|line| log.lock().unwrap().push(line))
        };
        daemon.log_reader = Some(thread::spawn(read));
        daemon
    }

    /// For a test that reads the log itself.
    pub fn adopt(child: Child, log: Vec<String>) -> Self {
        Self {
            child,
            log: Arc::new(Mutex::new(log)),
            log_reader: None,
        }
    }

    pub fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    /// The log's entries whose message has `text`.
    pub fn entries(&self, text: &str) -> Vec<Value> {
        let entries = self
            .log()
            .into_iter()
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        entries
            .filter(|entry| entry["message"].as_str().unwrap().contains(text))
            .collect()
    }

    /// Waits for the first such entry.
    pub fn logged(&self, text: &str) -> Value {
        wait_for(&format!("{text:?} in the log"), || {
            let ended = self.log_reader.as_ref().is_none_or(JoinHandle::is_finished);
            let entry = self.entries(text).into_iter().next();
            assert!(entry.is_some() || !ended, "the log ended without {text:?}");
            entry
        })
    }

    /// A field of the start-up line.
    pub fn fact(&self, name: &str) -> String {
        self.logged("started")[name].as_str().unwrap().to_owned()
    }

    pub fn listener(&self, number: usize) -> SocketAddr {
        let urls = self.fact("listen");
        let url = urls.split(',').nth(number).unwrap();
        url.split_once("://").unwrap().1.parse().unwrap()
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.fact("metrics")).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    pub fn get(&self, path: &str) -> Response {
        http_get(&self.fact("metrics"), path, "1.1").expect("the daemon should answer")
    }

    /// The whole answer to a guard's report, with its head.
    pub fn post_report(&self, body: &str) -> String {
        let (mut stream, mut reply) = (self.connect(), String::new());
        let head = format!("POST /guard HTTP/1.1\r\nContent-Length: {}", body.len());
        stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::parse(&self.get("/metrics").body)
    }

    /// Waits until `sent` packets are accounted for, each with one outcome, and no buffer is in use.
    #[track_caller]
    pub fn settle(&self, sent: usize) -> Metrics {
        wait_for("every packet to have an outcome", || {
            let metrics = self.metrics();
            let received = metrics.count("packets_received_total");
            let gauges = [
                "queue_depth",
                "pool_used_bytes",
                "batches_in_flight",
                "destination_queue_depth",
            ];
            // A stage is timed just after its packets' outcomes are counted.
            let timed = |stage| metrics.labelled("stage_packets_total", &[stage]);
            let balanced = received + metrics.count("socket_drops_total") == sent
                && received == metrics.count("packets_total")
                && received == timed("ingest")
                && metrics.outcome("forwarded") == timed("forward")
                && gauges.iter().all(|gauge| metrics.count(gauge) == 0);
            balanced.then_some(metrics)
        })
    }

    /// Settles, and asserts that each of `packets` had the outcome that it should.
    #[track_caller]
    pub fn assert_outcomes(&self, packets: &[Generated]) -> Metrics {
        let metrics = self.settle(packets.len());
        for (outcome, fate) in [
            ("forwarded", Fate::Valid),
            ("bad_signature", Fate::Forged),
            ("malformed", Fate::Malformed),
            ("duplicate", Fate::Repeat),
        ] {
            let expected = packets.iter().filter(|packet| packet.fate == fate).count();
            assert_eq!(metrics.outcome(outcome), expected, "{outcome}");
        }
        metrics
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        crate::signal(&self.child, signal);
    }

    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for("the exit", || self.child.try_wait().unwrap());
        if let Some(reader) = self.log_reader.take() {
            reader.join().unwrap();
        }
        status
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log().join("\n"));
        } else {
            let _ = self.child.wait();
        }
    }
}
