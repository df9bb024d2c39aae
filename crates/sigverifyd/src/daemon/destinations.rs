//! The open destinations: every worker's way to each, and what others can see of them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use sigverify_pipeline::{Destination, DestinationCounters, Listeners, Outlet};
use sigverify_quic::Client;
use sigverify_udp::SendStats;

use super::monitor::{DestinationView, Published};
use super::plan::{self, Plan};
use super::quic::destination::QuicLink;
use super::udp_destination::UdpLink;
use crate::config::url::{Scheme, Url};

/// What other threads can see of one worker's way to one destination.
#[derive(Default)]
pub struct LinkState {
    pub counters: Arc<DestinationCounters>,
    pub stats: Published<SendStats>,
    pub last_error: Published<Option<io::Error>>,
}

#[derive(Clone)]
enum Way {
    Udp(UdpLink),
    Quic(QuicLink),
}

/// One worker's way to one destination, with the listeners that feed it.
pub struct Link {
    way: Way,
    listeners: Listeners,
    counters: Arc<DestinationCounters>,
}

impl Link {
    pub fn into_outlet(self) -> Outlet {
        let destination: Box<dyn Destination> = match self.way {
            Way::Udp(link) => Box::new(link),
            Way::Quic(link) => Box::new(link),
        };
        Outlet {
            destination,
            listeners: self.listeners,
            counters: self.counters,
        }
    }
}

#[derive(Clone)]
struct Open {
    view: DestinationView,
    listeners: Listeners,
    /// One for each worker.
    ways: Vec<Way>,
}

impl Open {
    fn new(to: &plan::Destination, plan: &Plan) -> anyhow::Result<Self> {
        let links = Vec::from_iter((0..plan.layout.workers).map(|_| Arc::<LinkState>::default()));
        let client = || Client::new(to.address, &plan.quic.identity, plan.quic.client);
        let client = (to.scheme == Scheme::Quic).then(client);
        let ways = match &client {
            Some(client) => vec![Way::Quic(QuicLink::new(client.clone())); links.len()],
            None => udp_ways(to.address, plan, &links)?,
        };
        let url = Url::new(to.scheme, to.address);
        Ok(Self {
            view: DestinationView { url, client, links },
            listeners: to.listeners,
            ways,
        })
    }
}

fn udp_ways(to: SocketAddr, plan: &Plan, links: &[Arc<LinkState>]) -> anyhow::Result<Vec<Way>> {
    let connect = |state| UdpLink::connect(to, &plan.send_options, Arc::clone(state));
    (links.iter().map(|state| connect(state).map(Way::Udp))).collect()
}

#[derive(Default)]
pub struct Destinations(Vec<Open>);

impl Destinations {
    /// Opens the `wanted` destinations with the settings of `plan`. One that is
    /// open already keeps its sockets, connections and counters.
    pub fn renewed(&self, wanted: &[plan::Destination], plan: &Plan) -> anyhow::Result<Self> {
        let open = |to: &plan::Destination| match self.find(&Url::new(to.scheme, to.address)) {
            Some(open) => Ok(Open {
                listeners: to.listeners,
                ..open.clone()
            }),
            None => Open::new(to, plan),
        };
        wanted.iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    fn find(&self, url: &Url) -> Option<&Open> {
        self.0.iter().find(|open| open.view.url == *url)
    }

    /// Whether packets would go the same ways.
    pub fn is_like(&self, other: &Self) -> bool {
        let key = |open: &Open| (open.view.url.clone(), open.listeners);
        self.0.iter().map(key).eq(other.0.iter().map(key))
    }

    /// The QUIC clients that `earlier` lacks.
    pub fn clients_since(&self, earlier: &Self) -> Vec<Client> {
        let views = self.0.iter().map(|open| &open.view);
        let new = views.filter(|view| earlier.find(&view.url).is_none());
        new.filter_map(|view| view.client.clone()).collect()
    }

    pub fn links(&self, worker: usize) -> Vec<Link> {
        let link = |open: &Open| Link {
            way: open.ways[worker].clone(),
            listeners: open.listeners,
            counters: Arc::clone(&open.view.links[worker].counters),
        };
        self.0.iter().map(link).collect()
    }

    pub fn views(&self) -> Arc<[DestinationView]> {
        self.0.iter().map(|open| open.view.clone()).collect()
    }
}
