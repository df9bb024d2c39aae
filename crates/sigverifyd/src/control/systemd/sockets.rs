//! Listening sockets that outlive the daemon, passed as sd_listen_fds(3) describes.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, bail};
use listenfd::ListenFd;
use sigverify_runtime::Spec;
use sigverify_udp::Listener;

use crate::config::Config;
use crate::config::url::{Scheme, Url};

pub(crate) struct InheritedSockets(Vec<(SocketAddr, UdpSocket)>);

impl InheritedSockets {
    /// Takes the sockets that were passed. Call this before there are other threads, since it edits
    /// the environment.
    pub(crate) fn from_env() -> anyhow::Result<Self> {
        let mut passed = ListenFd::from_env();
        let count = passed.len();
        let take = |index| {
            let socket = passed.take_udp_socket(index).ok().flatten();
            let bound = socket.and_then(|socket| Some((socket.local_addr().ok()?, socket)));
            let bound = bound.filter(|(address, _)| address.port() != 0);
            bound.with_context(|| {
                format!(
                    "inherited descriptor {} of {count} is not a bound UDP socket; \
                     in a socket unit, use only ListenDatagram= with an IP address and port",
                    index + 1
                )
            })
        };
        (0..count).map(take).collect::<Result<_, _>>().map(Self)
    }

    /// Puts the sockets' addresses in `listen`. A socket takes the place of the entry that has
    /// its port, with that entry's transport, route and limits. The other entries stay, unless
    /// they are only the default.
    pub(crate) fn merge_into(&self, config: &mut Config) -> anyhow::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let given = std::mem::take(&mut config.listen);
        let resolve = |url: &Url| url.listen_addr().context("listen");
        let addresses = given.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        let mut replaced = Vec::new();
        let (mut new_routes, mut new_limits) = (Vec::new(), Vec::new());
        for &(address, _) in &self.0 {
            let entry = entry_for(address, &addresses)?.map(|index| &given[index]);
            let url = Url::new(entry.map_or(Scheme::Udp, Url::scheme), address);
            if config.listen.contains(&url) {
                continue;
            }
            replaced.extend(entry);
            for route in config
                .route
                .iter()
                .filter(|route| Some(&route.listen) == entry)
            {
                let mut route = route.clone();
                route.listen = url.clone();
                new_routes.push(route);
            }
            for table in config
                .listener
                .iter()
                .filter(|table| Some(&table.listen) == entry)
            {
                let mut table = table.clone();
                table.listen = url.clone();
                new_limits.push(table);
            }
            config.listen.push(url);
        }
        if given == Config::default().listen {
            replaced.extend(&given);
        }
        let stays = |url: &Url| !replaced.contains(&url);
        config.route.retain(|route| stays(&route.listen));
        config.route.extend(new_routes);
        config.listener.retain(|table| stays(&table.listen));
        config.listener.extend(new_limits);
        config
            .listen
            .extend(given.iter().filter(|url| stays(url)).cloned());
        Ok(())
    }

    /// Gives each of the spec's listeners the sockets that are bound to its address.
    pub(crate) fn add_to(&self, spec: &mut Spec) -> io::Result<()> {
        for listener in &mut spec.listeners {
            let address = listener.endpoint.address;
            for (_, socket) in self.0.iter().filter(|(bound, _)| *bound == address) {
                let socket = Listener::adopt(socket.try_clone()?.into(), &spec.listen_options)?;
                listener.sockets.push(socket);
            }
        }
        Ok(())
    }
}

/// The entry with the socket's address, or else with its port: `ListenDatagram=9000`
/// binds `[::]`, and nobody should have to know that.
fn entry_for(socket: SocketAddr, entries: &[SocketAddr]) -> anyhow::Result<Option<usize>> {
    if let Some(index) = entries.iter().position(|&entry| entry == socket) {
        return Ok(Some(index));
    }
    let mut alike = (0..entries.len()).filter(|&index| entries[index].port() == socket.port());
    match (alike.next(), alike.next()) {
        (entry, None) => Ok(entry),
        _ => bail!(
            "several addresses in `listen` have the port of the inherited socket {socket}; \
             write that one as it is here"
        ),
    }
}
