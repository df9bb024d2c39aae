//! What a pinned thread needs from Linux: which CPUs there are and how they
//! relate, how many of them the process may use, pinning, huge pages, prefetching,
//! a cheap way to sleep and be woken, and giving up capabilities.
//!
//! CPUs always go by the kernel's numbers, as in `taskset` and `/proc/cpuinfo`.

#![warn(unreachable_pub)]

#[forbid(unsafe_code)]
mod affinity;
#[forbid(unsafe_code)]
mod alarm;
#[forbid(unsafe_code)]
mod capabilities;
#[forbid(unsafe_code)]
mod cgroup;
#[forbid(unsafe_code)]
mod cpu_set;
#[forbid(unsafe_code)]
mod event_fd;
mod huge_pages;
mod prefetch;
#[forbid(unsafe_code)]
mod topology;

pub use affinity::{affinity, confine, pin};
pub use capabilities::drop_capabilities;
pub use cgroup::{cpu_limit, memory_limit};
pub use cpu_set::{CpuSet, ParseCpuSetError};
pub use event_fd::EventFd;
pub use huge_pages::on_huge_pages;
pub use prefetch::prefetch;
pub use topology::{Cpu, Topology};
