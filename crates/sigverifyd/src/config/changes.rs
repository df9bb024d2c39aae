//! Which settings a reload can change, and naming those that it can't.

use super::file::Config;

impl Config {
    /// These settings, with as many of `wanted` as can change while packets flow.
    pub(crate) fn reloaded(&self, wanted: &Self) -> Self {
        let mut next = self.clone();
        // A change of `listen` needs a restart. Routes that were written for the new listeners
        // would send the present ones' packets astray, so they wait for it too.
        if wanted.listen == self.listen || (wanted.route.is_empty() && self.route.is_empty()) {
            next.forward.clone_from(&wanted.forward);
            next.route.clone_from(&wanted.route);
        }
        if wanted.listen == self.listen {
            next.listener.clone_from(&wanted.listener);
        }
        next.reload(wanted);
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(running: &str, wanted: &str) -> Vec<String> {
        let [running, wanted] =
            [running, wanted].map(|text| toml::from_str::<Config>(text).unwrap());
        running.reloaded(&wanted).changed_keys(&wanted, "")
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
