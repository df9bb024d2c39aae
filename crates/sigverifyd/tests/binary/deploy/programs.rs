//! Other programs that run beside the daemon.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use super::files::{list, string};
use sigverify_harness::{Response, http_get, wait_for};

/// A program that is killed, with its children, when the test ends.
pub struct Running(Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let command = command.process_group(0).stdin(Stdio::null());
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

pub struct Prometheus {
    pub address: String,
    _process: Running,
}

impl Prometheus {
    pub fn start(args: &[String]) -> Self {
        let mut process =
            Running::start(Command::new("prometheus").args(args).stderr(Stdio::piped()));
        let mut log = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let address = log.by_ref().map_while(Result::ok).find_map(|line| {
            eprintln!("{line}");
            let (_, rest) = line.split_once("Listening on")?.1.split_once("address=")?;
            rest.split(' ').next().map(String::from)
        });
        thread::spawn(|| {
            log.map_while(Result::ok)
                .for_each(|line| eprintln!("{line}"))
        });
        let address = address.expect("Prometheus should start");
        wait_for("Prometheus", || {
            http_get(&address, "/-/ready", "1.0").filter(|response| response.status == 200)
        });
        Self {
            address,
            _process: process,
        }
    }

    /// The present value of each series that `query` gives.
    fn values(&self, query: &str) -> Vec<f64> {
        let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        let Response { status, body, .. } = http_get(
            &self.address,
            &format!("/api/v1/query?query={escaped}"),
            "1.0",
        )
        .unwrap();
        assert_eq!(status, 200, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let series = list(&answer["data"]["result"]).iter();
        series
            .map(|series| string(&series["value"][1]).parse().unwrap())
            .collect()
    }

    /// Waits until `query` gives some series, and a number for each.
    #[track_caller]
    pub fn expect_data(&self, query: &str) {
        wait_for(&format!("data from {query}"), || {
            let values = self.values(query);
            (!values.is_empty() && values.iter().all(|value| value.is_finite())).then_some(())
        });
    }
}
