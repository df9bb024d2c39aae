//! Traffic by listener and by class of sender. No sender's address is a label.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_pipeline::{Activity, Outcome, SenderClass};
use sigverify_runtime::{Monitor, Scheme};

use super::Page;

pub fn encode(page: &mut Page, monitor: &Monitor) -> fmt::Result {
    let activity = &monitor.activity();
    let by_listener = |only: Option<Scheme>, count: fn(&Activity, usize, SenderClass) -> u64| {
        let listeners = monitor
            .listeners()
            .iter()
            .map(|own| own.endpoint())
            .enumerate();
        let listeners =
            listeners.filter(move |(_, own)| only.is_none_or(|only| own.scheme == only));
        listeners.flat_map(move |(number, endpoint)| {
            SenderClass::ALL.iter().map(move |&class| {
                let labels = [endpoint.to_string(), class.label().into()];
                (labels, Counter::new(count(activity, number, class)))
            })
        })
    };
    page.family(
        "listener_packets",
        "Packets taken in, by listener and by the class of their sender.",
        ["listener", "class"],
        by_listener(None, Activity::received),
    )?;
    page.family(
        "quic_throttled_streams",
        "Streams granted to senders who wanted more than their rate allowed.",
        ["listener", "class"],
        by_listener(Some(Scheme::Quic), Activity::throttled_streams),
    )?;
    let outcomes = SenderClass::ALL.iter().flat_map(|&class| {
        Outcome::ALL.map(|outcome| {
            let count = Counter::new(activity.ended(class, outcome));
            ([class.label(), outcome.label()], count)
        })
    });
    page.family(
        "class_packets",
        "Packets by the class of their sender and their outcome.",
        ["class", "outcome"],
        outcomes,
    )
}
