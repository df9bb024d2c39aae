//! The backlogs of all destinations, and how they follow a change of routes.
//!
//! They are behind one lock, because a packet that waits in several has one outcome.

use super::STAGED_PACKETS;
use super::backlog::Backlog;
use super::in_flight::InFlight;
use super::link::Link;
use super::outcome::Accounts;
use crate::Config;
use crate::destination::Route;
use crate::repeats::Scope;
use crate::time::{Nanos, nanos};

/// A replaced destination keeps its backlog until that is empty. Besides those
/// that the latest change replaced, the oldest are given up beyond this number.
const MAX_RETIRED: usize = 2;

pub(crate) struct Backlogs {
    config: Config,
    list: Vec<Backlog>,
    in_flight: InFlight,
}

impl Backlogs {
    pub fn new(config: &Config) -> Self {
        Self {
            config: *config,
            list: Vec::new(),
            in_flight: InFlight::new(config.workers),
        }
    }

    /// The most that exist, replaced ones included, if there are never more than `destinations`.
    pub(super) fn max_count(destinations: usize) -> usize {
        destinations + destinations.max(MAX_RETIRED)
    }

    pub fn memory(config: &Config, destinations: usize) -> usize {
        let (count, pool) = (
            Self::max_count(destinations),
            config.workers * config.destination_memory,
        );
        count * Backlog::memory(pool)
            + InFlight::memory(count * Backlog::capacity(pool) + STAGED_PACKETS)
    }

    pub(super) fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    /// The route's backlog, unless its destination was replaced and has no packets left.
    pub(super) fn get(&mut self, route: &Route) -> Option<(&mut Backlog, &mut InFlight)> {
        let backlog = self.list.iter_mut().find(|backlog| backlog.is_for(route))?;
        Some((backlog, &mut self.in_flight))
    }

    /// Frees the backlogs that no worker will use again, and drops the `retired` links to those.
    pub(super) fn prune(&mut self, retired: &mut Vec<Link>) {
        (self.list).retain(|backlog| backlog.users > 0 || !backlog.is_empty());
        retired.retain(|link| self.get(&link.route).is_some());
    }

    /// Moves one worker from the `old` links to the `new` routes. `retired` holds its links to
    /// the replaced destinations that still have a backlog, oldest first.
    pub(super) fn change_routes(
        &mut self,
        retired: &mut Vec<Link>,
        mut old: Vec<Link>,
        new: &[Route],
        accounts: &Accounts,
        now: Nanos,
    ) {
        let mut added = Vec::new();
        for route in new {
            match self.get(route) {
                Some((backlog, _)) => backlog.add_user(route),
                None => added.push(route),
            }
        }
        for link in &old {
            if let Some((backlog, _)) = self.get(&link.route) {
                backlog.users -= 1;
            }
        }
        for links in [&mut *retired, &mut old] {
            links.retain(|link| {
                !new.iter()
                    .any(|route| route.has_destination_of(&link.route))
            });
            self.prune(links);
        }
        let excess = (retired.len() + old.len()).saturating_sub(MAX_RETIRED);
        for link in retired.iter().take(excess) {
            if let Some((backlog, in_flight)) = self.get(&link.route)
                && backlog.users == 0
            {
                backlog.clear(in_flight, accounts.settlement(&link.route, now));
            }
        }
        retired.append(&mut old);
        // Freeing comes before allocating, which keeps the memory within its bound.
        self.prune(retired);
        added.into_iter().for_each(|route| self.add(route));
    }

    fn add(&mut self, route: &Route) {
        if let Some((backlog, _)) = self.get(route) {
            return backlog.add_user(route);
        }
        // A destination without an identity is one worker's alone.
        let workers = match route.state.scope {
            Scope::NONE => 1,
            _ => self.config.workers,
        };
        let pool = workers * self.config.destination_memory;
        let mut backlog = Backlog::new(route, pool, nanos(self.config.destination_wait));
        backlog.add_user(route);
        self.list.push(backlog);
        let pools = self.list.iter().map(Backlog::pool_size);
        let capacity: usize = pools.map(Backlog::capacity).sum();
        self.in_flight.grow_to(capacity + STAGED_PACKETS);
    }
}
