//! The settings that can change while packets flow, and the snapshot that threads read them from.

use std::array;
use std::num::NonZeroU32;
use std::sync::Arc;

use sigverify_base::{Limits, Rate};

use crate::destination::Destination;
use crate::listeners::Listeners;
use crate::rejection::{RejectObserver, Rejection};
use crate::repeats::Scope;
use crate::rules::{SourceRules, rate};

/// Whose packets are served, and where they go.
#[derive(Clone, Default)]
pub struct Policy {
    /// The weights, refusals and rates of senders.
    pub rules: SourceRules,
    /// Whether malformed and forged packets are treated like valid ones, and counted as
    /// [`Of::WouldDrop`](crate::Of::WouldDrop). They earn their sender no standing. What the chain
    /// rules would refuse goes on too. A packet that is empty, or too long to have been
    /// received whole, is still dropped. Each packet keeps the setting that it arrived under.
    pub forward_invalid: bool,
    /// The limits of each listener, by its number. A listener beyond the end of the list has none.
    pub limits: Vec<Limits>,
    /// The most transactions a second that the chain rules hold to be bad, from all senders.
    pub doubtful_rate: Option<NonZeroU32>,
    /// Whatever is to be shown the rejected packets.
    pub observer: Option<Arc<dyn RejectObserver>>,
    /// The routes, of which each destination may have at most one.
    pub routes: Vec<Route>,
}

/// The way from some listeners to one destination.
#[derive(Clone)]
pub struct Route {
    /// Where it leads.
    pub destination: Destination,
    /// The destination gets the valid packets that arrived on these listeners.
    pub listeners: Listeners,
    /// The most transactions a second that the destination gets.
    pub rate: Option<NonZeroU32>,
}

/// A policy that is in force. It never changes, so threads read it without a lock.
pub(crate) struct PolicySnapshot {
    pub policy: Policy,
    /// How many snapshots came before it.
    pub version: u64,
    /// Each listener's rate for an unstaked sender, with its burst worked out.
    pub unstaked_rates: [Option<Rate>; Listeners::MAX],
    pub doubtful_rate: Option<Rate>,
    /// By listener, the destinations of its unstaked senders and of its staked ones.
    scopes: [[Scope; 2]; Listeners::MAX],
}

impl PolicySnapshot {
    pub(crate) fn new(policy: Policy, version: u64) -> Self {
        let scopes = array::from_fn(|listener| {
            [false, true].map(|is_staked| {
                let destinations = policy.destinations_of(listener, is_staked);
                destinations.map(Destination::scope).sum()
            })
        });
        let unstaked_rate = |listener: usize| policy.limits.get(listener)?.unstaked_rate.map(rate);
        Self {
            unstaked_rates: array::from_fn(unstaked_rate),
            doubtful_rate: policy.doubtful_rate.map(rate),
            policy,
            version,
            scopes,
        }
    }

    #[inline]
    pub(crate) fn scope(&self, listener: usize, is_staked: bool) -> Scope {
        self.scopes[listener][usize::from(is_staked)]
    }
}

impl Policy {
    #[inline]
    pub(crate) fn observe<'a>(
        &self,
        rejection: impl FnOnce() -> Rejection,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) {
        if let Some(observer) = &self.observer {
            observer.see(&rejection(), &mut parts.into_iter());
        }
    }

    fn destinations_of(
        &self,
        listener: usize,
        is_staked: bool,
    ) -> impl Iterator<Item = &Destination> {
        let routes = self.routes.iter();
        routes
            .filter(move |route| route.listeners.contains(listener, is_staked))
            .map(|route| &route.destination)
    }

    /// Whether all the listener's senders have a destination that is not down.
    pub(crate) fn is_available(&self, listener: usize) -> bool {
        [false, true].into_iter().all(|is_staked| {
            self.destinations_of(listener, is_staked)
                .any(|destination| !destination.is_down())
        })
    }
}
