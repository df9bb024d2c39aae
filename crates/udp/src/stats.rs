//! What a sender counts.

use sigverify_base::counters;

counters! {
    /// Counts since a [`Sender`](crate::Sender) was made. While nothing listens at the
    /// destination, `icmp_errors` rises, though not by one for every datagram.
    SendStats from SendCounters {
        /// ICMP errors, as when nothing listens there.
        icmp_errors: "destination_icmp_errors",
        /// GSO messages sent, each of several packets.
        trains: "destination_gso_trains",
        /// Packets sent as segments of GSO messages.
        datagrams_in_trains: "destination_gso_packets",
        /// Batches sent again without GSO.
        gso_fallbacks: "destination_gso_fallbacks",
    }
}
