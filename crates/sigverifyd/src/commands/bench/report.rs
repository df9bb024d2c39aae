//! The rates that `bench` found, and the cores that a link would need.

use std::fmt;
use std::time::Duration;

use indicatif::HumanCount;
use serde::Serialize;
use sigverify_ed25519::Backend;

use super::workload::{Traffic, Workload};

const LINKS_GBPS: [u32; 3] = [1, 10, 100];
/// Ethernet with its preamble and gap, then the IPv4 and UDP headers.
const FRAMING_BYTES: u32 = 38 + 20 + 8;

#[derive(Serialize)]
pub(crate) struct Report {
    backend: &'static str,
    /// What each packet takes on the link beside the transaction.
    framing_bytes: u32,
    /// The thread count whose rate the links' cores are extrapolated from: the
    /// most that had a physical core each, as busy cores run at a lower clock.
    cores_from_threads: usize,
    workloads: Vec<Measured>,
}

#[derive(Serialize)]
struct Measured {
    name: &'static str,
    description: &'static str,
    /// The mean.
    transaction_bytes: f64,
    rates: Vec<Rate>,
    links: Vec<Link>,
}

#[derive(Serialize)]
pub(crate) struct Rate {
    threads: usize,
    /// Of all the threads together.
    transactions_per_second: u64,
}

#[derive(Serialize)]
struct Link {
    gbps: u32,
    transactions_per_second: u64,
    /// For verification alone.
    cores: u64,
}

impl Rate {
    /// Each thread verified all of the traffic within `time`.
    pub(crate) fn new(traffic: &Traffic, threads: usize, time: Duration) -> Self {
        let transactions = (threads * traffic.timed.len()) as f64;
        Self {
            threads,
            transactions_per_second: (transactions / time.as_secs_f64()).ceil() as u64,
        }
    }
}

impl Link {
    fn new(gbps: u32, transaction_bytes: f64, rate: &Rate) -> Self {
        let bits = 8.0 * (transaction_bytes + f64::from(FRAMING_BYTES));
        let transactions_per_second = (f64::from(gbps) * 1e9 / bits) as u64;
        let work = transactions_per_second * rate.threads as u64;
        Self {
            gbps,
            transactions_per_second,
            cores: work.div_ceil(rate.transactions_per_second),
        }
    }
}

impl Report {
    /// `thread_counts` ascend, and there is at least one.
    pub(crate) fn new(backend: Backend, thread_counts: &[usize], cores: usize) -> Self {
        let on_own_cores = thread_counts.iter().rfind(|&&threads| threads <= cores);
        Self {
            backend: backend.name(),
            framing_bytes: FRAMING_BYTES,
            cores_from_threads: *on_own_cores.unwrap_or(&thread_counts[0]),
            workloads: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, workload: &Workload, traffic: &Traffic, rates: Vec<Rate>) {
        let transaction_bytes = traffic.mean_size().round();
        let basis = rates
            .iter()
            .filter(|rate| rate.threads == self.cores_from_threads);
        let links =
            basis.flat_map(|rate| LINKS_GBPS.map(|gbps| Link::new(gbps, transaction_bytes, rate)));
        self.workloads.push(Measured {
            name: workload.name,
            description: workload.description,
            transaction_bytes,
            links: links.collect(),
            rates,
        });
    }

    /// A line with a column for each workload.
    fn line<T: ToString>(
        &self,
        out: &mut fmt::Formatter,
        label: &str,
        cell: impl Fn(&Measured) -> T,
    ) -> fmt::Result {
        write!(out, "  {label:12}")?;
        for workload in &self.workloads {
            write!(out, "{:>13}", cell(workload).to_string())?;
        }
        writeln!(out)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Workloads")?;
        for workload in &self.workloads {
            let (name, bytes) = (workload.name, workload.transaction_bytes);
            let description = workload.description;
            writeln!(out, "  {name:12}{description}; {bytes} bytes a transaction")?;
        }

        writeln!(out, "\nTransactions a second ({} backend)", self.backend)?;
        self.line(out, "", |workload| workload.name)?;
        let rates = self.workloads.iter().take(1).flat_map(|first| &first.rates);
        for (i, rate) in rates.enumerate() {
            self.line(out, &threads(rate.threads), |workload| {
                HumanCount(workload.rates[i].transactions_per_second)
            })?;
        }

        let basis = threads(self.cores_from_threads);
        writeln!(out, "\nCores for a full link, extrapolated from {basis}")?;
        self.line(out, "", |workload| workload.name)?;
        for (i, gbps) in LINKS_GBPS.iter().enumerate() {
            self.line(out, &format!("{gbps} Gbps"), |workload| {
                HumanCount(workload.links[i].cores)
            })?;
        }
        write!(
            out,
            "\nA packet takes its transaction's size and {FRAMING_BYTES} bytes of Ethernet, IPv4 and UDP.\n\
             This counts verification alone: receiving and forwarding need more cores."
        )
    }
}

fn threads(count: usize) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}
