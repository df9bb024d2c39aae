//! Which listeners feed which destinations.

use anyhow::{bail, ensure};
use sigverify_pipeline::Listeners;

use super::Config;
use super::url::Url;

/// For each destination, the listeners whose packets it gets.
pub fn listeners_by_destination(config: &Config) -> anyhow::Result<Vec<Listeners>> {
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
            (config.route[..index].iter()).all(|other| other.listen != *from),
            "there are two [[route]] tables for {from}; merge them"
        );
        ensure!(
            !route.forward.is_empty(),
            "[[route]] for {from}: it has no destination"
        );
        if let Some(to) = route
            .forward
            .iter()
            .find(|to| !config.forward().contains(to))
        {
            bail!("[[route]] for {from}: {to} is not in `forward`");
        }
    }
    let listeners = |to: &Url| {
        let feeds = |&listener: &usize| {
            let mut routes = config.route.iter();
            let route = routes.find(|route| route.listen == config.listen[listener]);
            route.is_none_or(|route| route.forward.contains(to))
        };
        (0..config.listen.len()).filter(feeds).collect()
    };
    Ok(config.forward().iter().map(listeners).collect())
}
