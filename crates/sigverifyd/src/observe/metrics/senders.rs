//! Traffic by listener and by class of sender. No sender's address is a label.

use std::fmt;

use prometheus_client::metrics::counter::ConstCounter as Counter;
use sigverify_pipeline::{Outcome, SenderClass};
use sigverify_runtime::{Monitor, Scheme};

use super::Page;

pub fn encode(page: &mut Page, monitor: &Monitor) -> fmt::Result {
    let activity = &monitor.activity();
    // An XDP program's packets reach no intake, and no UDP sender has stake.
    let refused_by_xdp = Vec::from_iter(monitor.refused_by_xdp());
    let unseen = |class, listener: Option<usize>| -> u64 {
        let counts = refused_by_xdp.iter().filter(|(number, _)| {
            class == SenderClass::Unstaked && listener.is_none_or(|own| own == *number)
        });
        counts.map(|(_, refused)| refused.packets).sum()
    };
    let by_listener = |only: Option<Scheme>, count: &dyn Fn(usize, SenderClass) -> u64| {
        let listeners = monitor
            .listeners()
            .iter()
            .map(|own| own.endpoint())
            .enumerate();
        let listeners =
            listeners.filter(move |(_, own)| only.is_none_or(|only| own.scheme == only));
        Vec::from_iter(listeners.flat_map(move |(number, endpoint)| {
            SenderClass::ALL.iter().map(move |&class| {
                let labels = [endpoint.to_string(), class.label().into()];
                (labels, Counter::new(count(number, class)))
            })
        }))
    };
    page.family(
        "listener_packets",
        "Packets taken in, by listener and by the class of their sender.",
        ["listener", "class"],
        by_listener(None, &|number, class| {
            activity.received(number, class) + unseen(class, Some(number))
        }),
    )?;
    page.family(
        "quic_throttled_streams",
        "Streams granted to senders who wanted more than their rate allowed.",
        ["listener", "class"],
        by_listener(Some(Scheme::Quic), &|number, class| {
            activity.throttled_streams(number, class)
        }),
    )?;
    let outcomes = SenderClass::ALL.iter().flat_map(|&class| {
        Outcome::ALL.map(|outcome| {
            let unseen = unseen(class, None) * u64::from(outcome == Outcome::Refused);
            let count = Counter::new(activity.ended(class, outcome) + unseen);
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
