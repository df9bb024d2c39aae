//! Which settings a reload can change, and naming those that it can't.

use super::file::{Config, Quic};

impl Config {
    /// These settings, with as many of `wanted` as can change while packets flow.
    pub(crate) fn reloaded(&self, wanted: &Self) -> Self {
        let mut next = self.clone();
        // Routes for other listeners would send the present ones' packets astray.
        if wanted.listen == self.listen || (wanted.route.is_empty() && self.route.is_empty()) {
            next.forward.clone_from(&wanted.forward);
            next.route.clone_from(&wanted.route);
        }
        if wanted.listen == self.listen {
            next.listener.clone_from(&wanted.listener);
        }
        // The connections to destinations keep their options.
        next.quic = Quic {
            forward_connections: self.quic.forward_connections,
            forward_timeout: self.quic.forward_timeout,
            ..wanted.quic.clone()
        };
        next.destinations.rate = wanted.destinations.rate;
        next.chain.doubtful_rate = wanted.chain.doubtful_rate;
        next.observe = wanted.observe;
        next.source.clone_from(&wanted.source);
        (next.hot_keys.preload).clone_from(&wanted.hot_keys.preload);
        (next.stakes.overrides).clone_from(&wanted.stakes.overrides);
        next.rejects.clone_from(&wanted.rejects);
        next.activity.allow_remote = wanted.activity.allow_remote;
        next.log.level = wanted.log.level;
        next
    }

    /// The keys whose values differ, as in `udp.io`.
    pub(crate) fn changed_keys(&self, other: &Self) -> Vec<String> {
        macro_rules! within {
            ($key:expr, $($table:ident),*) => {
                match $key {
                    $(stringify!($table) => (self.$table.differences(&other.$table))
                        .map(|key| format!("{}.{key}", $key))
                        .collect(),)*
                    key => vec![key.to_owned()],
                }
            };
        }
        let keys = self.differences(other).flat_map(|key| {
            within!(
                key,
                verifier,
                hot_keys,
                threads,
                udp,
                quic,
                stakes,
                chain,
                repeats,
                queue,
                destinations,
                rejects,
                activity,
                log
            )
        });
        keys.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(running: &str, wanted: &str) -> Vec<String> {
        let [running, wanted] =
            [running, wanted].map(|text| toml::from_str::<Config>(text).unwrap());
        running.reloaded(&wanted).changed_keys(&wanted)
    }

    #[test]
    fn only_what_needs_a_restart_is_left_over() {
        let wanted = "listen = ['127.0.0.1:1']
            forward = ['127.0.0.1:2']
            log = { level = 'warn', format = 'json' }
            stakes = { rpc = 'http://b', overrides = 'x' }";
        let keys = pending("stakes.rpc = 'http://a'", wanted);
        assert_eq!(keys, ["listen", "stakes.rpc", "log.format"]);
    }

    #[test]
    fn routes_wait_for_their_listeners() {
        let wanted = "listen = ['127.0.0.1:1']
            forward = ['127.0.0.1:2']
            route = [{ listen = '127.0.0.1:1', forward = ['127.0.0.1:2'] }]";
        assert_eq!(pending("", wanted), ["listen", "forward", "route"]);
    }
}
