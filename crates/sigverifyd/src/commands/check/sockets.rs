//! Findings about addresses and buffers. Sockets are opened and closed again;
//! nothing is sent or read.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use sigverify_runtime::{Endpoint, Scheme, Spec};
use sigverify_udp::{Listener, Sender};
use socket2::SockRef;

use super::report::{Finding, Level};
use crate::config::size;
use crate::config::url::resolve_host_port;
use crate::observe::http;

/// A listener like the daemon's, on a port that nobody sends to.
pub(crate) fn spare_listener(spec: &Spec) -> io::Result<Listener> {
    Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &spec.listen_options)
}

pub(crate) fn buffers(spec: &Spec) -> Vec<Finding> {
    try_buffers(spec).unwrap_or_else(|error| {
        let text = format!("cannot be tried without loopback: {error}");
        vec![Finding::warning(text).fix("sudo ip link set lo up")]
    })
}

fn try_buffers(spec: &Spec) -> io::Result<Vec<Finding>> {
    let listener = spare_listener(spec)?;
    let sender = Sender::connect(listener.local_addr(), &spec.send_options)?;
    // The kernel doubles the size that it is asked for, to allow for its overhead.
    let send_buffer = SockRef::from(&sender).send_buffer_size()? / 2;
    let (receive, send) = (spec.listen_options, spec.send_options);
    Ok(vec![
        buffer(
            "receive",
            "rmem_max",
            receive.receive_buffer,
            listener.receive_buffer(),
        ),
        buffer("send", "wmem_max", send.send_buffer, send_buffer),
    ])
}

fn buffer(direction: &str, sysctl: &str, asked: usize, granted: usize) -> Finding {
    let limit = fs::read_to_string(format!("/proc/sys/net/core/{sysctl}")).ok();
    let limit = limit.and_then(|text| text.trim().parse::<usize>().ok());
    let text = format!("{} to {direction}", size(granted));
    let shortfall = if granted < asked {
        format!("instead of {}, so bursts may be dropped", size(asked))
    } else if let Some(limit) = limit.filter(|&limit| limit < asked) {
        // Whoever checks with sudo should learn what the daemon's own user will get.
        format!("but only {} without CAP_NET_ADMIN", size(limit))
    } else {
        return Finding::ok(text);
    };
    Finding::warning(format!("{text}, {shortfall}"))
        .fix(format!("sudo sysctl -w net.core.{sysctl}={asked}"))
}

pub(crate) fn listeners(spec: &Spec) -> Vec<Finding> {
    let bind = |address| Listener::bind(address, &spec.listen_options);
    let endpoints: Vec<_> = spec
        .listeners
        .iter()
        .map(|listener| listener.endpoint)
        .collect();
    let attempts: Vec<_> = endpoints
        .iter()
        .map(|endpoint| bind(endpoint.address))
        .collect();
    // The sockets were all open together, as the daemon's would be. This closes them, so that each
    // address can be tried alone below.
    let errors: Vec<_> = attempts.into_iter().map(Result::err).collect();
    let judge = |(url, error): (&Endpoint, Option<io::Error>)| {
        let address = url.address;
        let Some(error) = error else {
            return Finding::ok(url);
        };
        let is_shared = |other: &&Endpoint| other.address.port() == address.port();
        if endpoints.iter().filter(is_shared).count() > 1 && bind(address).is_ok() {
            Finding::failure(format!("{url} overlaps another of the listeners"))
                .fix("keep only the wider of the two in --listen")
        } else if error.kind() == ErrorKind::AddrInUse || is_held(address) {
            in_use(url, "-ulpn", address.port())
        } else {
            Finding::failure(error)
        }
    };
    endpoints.iter().zip(errors).map(judge).collect()
}

/// Whether a UDP socket has this very address. A socket unit can hold one that this process may not
/// bind, and the kernel then reports only the lack of permission.
fn is_held(address: SocketAddr) -> bool {
    let (table, octets) = match address {
        SocketAddr::V4(v4) => ("/proc/self/net/udp", v4.ip().octets().to_vec()),
        SocketAddr::V6(v6) => ("/proc/self/net/udp6", v6.ip().octets().to_vec()),
    };
    let words = octets.as_chunks().0.iter();
    let host: String = words
        .map(|&word| format!("{:08X}", u32::from_ne_bytes(word)))
        .collect();
    let entry = format!(": {host}:{:04X} ", address.port());
    fs::read_to_string(table).is_ok_and(|table| table.contains(&entry))
}

fn in_use(what: impl std::fmt::Display, ss_flags: &str, port: u16) -> Finding {
    Finding::warning(format!(
        "{what} is in use, which is fine if the daemon or its socket unit has it"
    ))
    .fix(format!("see who does: sudo ss {ss_flags} sport = :{port}"))
}

pub(crate) fn destinations(spec: &Spec) -> Vec<Finding> {
    let judge = |to: Endpoint| match Sender::connect(to.address, &spec.send_options) {
        Ok(_) => Finding::ok(format!("{to} has a route")),
        Err(error) => {
            // If only the route is missing, the daemon starts and keeps trying.
            let starts =
                to.scheme == Scheme::Quic || Sender::open(to.address, &spec.send_options).is_ok();
            let level = if starts {
                Level::Warning
            } else {
                Level::Failure
            };
            Finding::new(level, error).fix(format!("see why: ip route get {}", to.address.ip()))
        }
    };
    spec.policy
        .destinations
        .iter()
        .map(|to| judge(to.endpoint))
        .collect()
}

/// Fails if the setting is not an address.
pub(crate) fn metrics(setting: Option<&str>) -> anyhow::Result<Finding> {
    let address = setting.map(resolve_host_port).transpose();
    let address = address.context("metrics")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let _context = runtime.enter();
    let is_in_use = |error: &anyhow::Error| {
        error
            .downcast_ref::<io::Error>()
            .is_some_and(|e| e.kind() == ErrorKind::AddrInUse)
    };
    Ok(match (http::bind(setting), address) {
        (Ok((listener, warning)), _) => match warning {
            Some(warning) => Finding::warning(warning),
            None => Finding::ok(address.unwrap_or(listener.local_addr()?)),
        },
        (Err(error), Some(address)) if is_in_use(&error) => {
            in_use(address, "-tlpn", address.port())
        }
        (Err(error), _) => Finding::failure(format!("{error:#}")),
    })
}
