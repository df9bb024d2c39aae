//! The files in deploy/, against the built daemon, a real Prometheus and the kernel.

mod containers;
mod files;
mod monitoring;
mod programs;
mod replicas;
mod site;
