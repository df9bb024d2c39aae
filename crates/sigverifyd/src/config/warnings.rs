//! Settings that are valid, but probably not what was meant.

use sigverify_runtime::{Endpoint, Policy, Scheme, Warning};

use super::Config;

/// Warns of a `hot_keys.memory` that seems to lack its unit. Other sizes have a minimum that
/// already refuses a number that lacks its unit.
pub(crate) fn small_sizes(config: &Config) -> Option<Warning> {
    let bytes = config.hot_keys.memory.as_u64();
    (1..16 << 10).contains(&bytes).then(|| {
        format!(
            "hot_keys.memory is {bytes} bytes, too little for one key; give a unit, as in \"{bytes} MiB\", or 0 to turn hot keys off"
        )
    })
}

pub(crate) fn chain_without_rpc(config: &Config) -> Option<Warning> {
    (config.chain.rpc.is_none() && config.chain != Default::default())
        .then(|| "the [chain] settings have no effect without chain.rpc or --chain-rpc".into())
}

/// Warns of public listeners without a rate limit. A validator takes all that the daemon sends as
/// staked, so the daemon must apply the limit that the validator would have.
pub(crate) fn unlimited_senders(listen: &[Endpoint], policy: &Policy) -> Vec<Warning> {
    let warning = |(number, listener): (usize, &Endpoint)| {
        let limits = &policy.packets.limits[number];
        let fix = match listener.scheme {
            Scheme::Quic if limits.unstaked_rate.is_some() || limits.unstaked_connections == 0 => {
                return None;
            }
            Scheme::Quic => "set --stake-rpc, quic.unstaked_rate or --forward-rate",
            Scheme::Udp => "set --forward-rate",
        };
        let is_public = !listener.address.ip().to_canonical().is_loopback();
        let to = policy.destinations.iter().find(|to| {
            is_public
                && to.endpoint.scheme == Scheme::Quic
                && to.rate.is_none()
                && [true, false]
                    .iter()
                    .any(|&is_staked| to.listeners.contains(number, is_staked))
        })?;
        Some(format!(
            "anybody can send without limit through {listener} to {}, where a validator would allow a few hundred a second; {fix}",
            to.endpoint
        ))
    };
    listen.iter().enumerate().filter_map(warning).collect()
}
