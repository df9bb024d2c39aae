//! Which listeners feed which destinations.

use anyhow::{bail, ensure};
use sigverify_pipeline::Listeners;

use super::Config;
use super::url::Url;

/// For each destination, the listeners whose packets it gets.
pub(crate) fn listeners_by_destination(config: &Config) -> anyhow::Result<Vec<Listeners>> {
    let most = Listeners::MAX;
    for (key, urls) in [
        ("listen", &config.listen[..]),
        ("forward", config.forward()),
    ] {
        ensure!(
            (1..=most).contains(&urls.len()),
            "{key} must have from 1 to {most} addresses"
        );
    }
    for (index, route) in config.route.iter().enumerate() {
        let from = &route.listen;
        ensure!(
            config.listen.contains(from),
            "[[route]] for {from}: that is not in `listen`"
        );
        ensure!(
            config.route[..index]
                .iter()
                .all(|other| other.listen != *from),
            "there are two [[route]] tables for {from}; merge them"
        );
        for destinations in [true, false].map(|is_staked| route.destinations(is_staked)) {
            ensure!(
                !destinations.is_empty(),
                "[[route]] for {from}: it has no destination"
            );
            let mut destinations = destinations.iter();
            if let Some(to) = destinations.find(|to| !config.forward().contains(to)) {
                bail!("[[route]] for {from}: {to} is not in `forward`");
            }
        }
    }
    let listeners = |to: &Url| {
        let mut listeners = Listeners::NONE;
        for (number, from) in config.listen.iter().enumerate() {
            let route = config.route.iter().find(|route| route.listen == *from);
            for is_staked in [true, false] {
                if route.is_none_or(|route| route.destinations(is_staked).contains(to)) {
                    listeners = listeners.with(number, is_staked);
                }
            }
        }
        listeners
    };
    Ok(config.forward().iter().map(listeners).collect())
}
