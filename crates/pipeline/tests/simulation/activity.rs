//! The busiest senders, and the history of signatures.

use std::thread;

use sigverify_pipeline::{
    Activity, Arrival, Clock, Config, Identity, Outcome, SenderClass, SourceRules, Treatment,
    Verdict,
};

use crate::rig::*;

/// Its worker and its owner each have 64 KiB of history.
fn with_history() -> Rig {
    Rig::new(Config {
        signature_memory: 1 << 20,
        ..config()
    })
}

/// A valid transaction whose signature is its own.
fn signed(id: u64) -> Vec<u8> {
    let mut bytes = small(id);
    let start = bytes.len() - 8;
    bytes[start..].copy_from_slice(&id.to_le_bytes());
    bytes
}

fn signature(transaction: &[u8]) -> &[u8; 64] {
    transaction.last_chunk().unwrap()
}

fn answer(activity: &Activity, transaction: &[u8]) -> Vec<(Verdict, Outcome)> {
    let records = activity.find_signature(signature(transaction));
    records
        .iter()
        .map(|record| (record.verdict, record.outcome))
        .collect()
}

fn refusing(range: &str) -> SourceRules {
    SourceRules::from_iter([(range.parse().unwrap(), Treatment::Refuse)])
}

#[test]
fn every_outcome_is_credited_to_its_sender_whichever_threads_handle_it() {
    let mut rig = Rig::new(Config {
        intakes: 2,
        workers: 3,
        ..config()
    });
    let activity = rig.activity();
    let identity = Identity {
        key: std::array::from_fn(|index| index as u8),
        weight: 77,
    };
    let network = "2001:db8:1:2::9".parse().unwrap();
    rig.set_rules(refusing("10.0.0.9/32"));
    for id in 0..4000 {
        let (valid, forged, other) = (signed(id), forge(signed(id), 0), signed(id + 10_000));
        let staked = Arrival {
            identity: Some(identity),
            listener: 3,
            ..arrival(&other, host(100 + id as u32))
        };
        let plain = [
            (&valid[..], network),
            (&valid, network),
            (&forged, network),
            (&[], host(1)),
            (&valid, host(9)),
        ];
        for arrival in plain
            .map(|(bytes, from)| arrival(bytes, from))
            .iter()
            .chain([&staked])
        {
            rig.intakes[id as usize % 2].accept(arrival, rig.clock.now());
        }
        if id < 200 {
            behave(
                &rig.peer,
                [SendStatus::Sent, SendStatus::Failed][id as usize % 2],
            );
            rig.turn();
        }
    }
    let totals = rig.drain();
    let senders = activity.busiest_senders(100, rig.clock.now());
    assert_eq!(
        Vec::from_iter(senders.iter().map(|sender| sender.received)),
        [12_000, 4000, 4000, 4000]
    );
    assert_eq!(senders[0].address.to_string(), "2001:db8:1:2::/64");
    assert_eq!(
        senders[0].ended(Outcome::BadSignature),
        totals[Outcome::BadSignature]
    );
    let staked = senders
        .iter()
        .find(|sender| sender.identity.is_some())
        .unwrap();
    let known = staked.identity.unwrap();
    assert_eq!(
        (known.key, known.weight, staked.listener),
        (identity.key, 77, 3)
    );
    assert_eq!(totals[Of::Listener(3, SenderClass::Staked)], 4000);
    assert_eq!(totals[Of::Listener(0, SenderClass::Unstaked)], 20_000);
    for outcome in Outcome::ALL {
        let sum: u64 = senders.iter().map(|sender| sender.ended(outcome)).sum();
        assert!(sum > 0 && sum == totals[outcome], "{outcome:?}");
        assert_eq!(
            totals[Of::Class(SenderClass::Staked, outcome)],
            staked.ended(outcome)
        );
        assert_eq!(
            totals[Of::Class(SenderClass::Unstaked, outcome)],
            sum - staked.ended(outcome)
        );
    }
    assert_eq!(answer(&activity, &signed(0)), []);
}

#[test]
fn a_sender_of_one_packet_in_a_thousand_stands_out_among_a_million_addresses() {
    let mut rig = with_history();
    let activity = rig.activity();
    let regulars = 2_000_000..2_000_010;
    let allocations = allocation_counter::measure(|| {
        for number in 0..1_000_000 {
            rig.send(&[0], host(number));
            // They start late, when every place is taken.
            if number >= 100_000 && number % 1000 == 0 {
                regulars
                    .clone()
                    .for_each(|regular| rig.send(&[0], host(regular)));
            }
        }
    });
    assert_eq!(allocations.count_total, 0);
    for sender in activity.busiest_senders(10, rig.clock.now()) {
        assert!(
            sender.address.network() >= host(regulars.start),
            "{sender:?}"
        );
        assert!((850..=900).contains(&sender.received), "{sender:?}");
    }
}

#[test]
fn recent_packets_count_for_more_than_old_ones() {
    let mut rig = Rig::new(config());
    let activity = rig.activity();
    let order = |rig: &Rig| {
        let senders = activity.busiest_senders(10, rig.clock.now());
        Vec::from_iter(
            senders
                .iter()
                .map(|sender| (sender.address.network(), sender.received)),
        )
    };
    (0..1000).for_each(|_| rig.send(&[0], host(1)));
    (0..10).for_each(|_| rig.send(&[0], host(2)));
    assert_eq!(order(&rig), [(host(1), 1000), (host(2), 10)]);
    rig.clock.advance(600_000 * MILLISECOND);
    rig.send(&[0], host(2));
    assert_eq!(order(&rig), [(host(2), 11), (host(1), 1000)]);
}

#[test]
fn a_reader_never_sees_one_senders_identity_with_anothers_address() {
    let mut rig = Rig::new(config());
    let activity = rig.activity();
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut seen = 0;
            while seen < 50_000 {
                for sender in activity.busiest_senders(usize::MAX, 0) {
                    let Identity { key, weight } = sender.identity.unwrap();
                    assert_eq!(sender.address.network(), host(weight));
                    assert_eq!(key[..], weight.to_le_bytes().repeat(8));
                    seen += 1;
                }
            }
        });
        for weight in (1..1 << 20).cycle().take_while(|_| !reader.is_finished()) {
            let key = u32::to_le_bytes(weight).repeat(8).try_into().unwrap();
            rig.accept(&Arrival {
                identity: Some(Identity { key, weight }),
                ..arrival(&[0], host(weight))
            });
        }
    });
}

#[test]
fn forwarded_and_lost_transactions_are_found_by_their_signature() {
    let mut rig = with_history();
    let activity = rig.activity();
    rig.set_rules(refusing("10.0.0.9/32"));
    let [forwarded, refused, failed, shed, unseen] = [1, 2, 3, 4, 5].map(signed);
    for (packet, from) in [(&forwarded, 1), (&forwarded, 2), (&refused, 9)] {
        rig.send(packet, host(from));
        rig.drain();
    }
    behave(&rig.peer, SendStatus::Failed);
    rig.send(&failed, host(1));
    rig.drain();
    rig.send(&shed, host(1));
    rig.clock.advance(1000 * MILLISECOND);
    rig.drain();

    use {
        Outcome::*,
        Verdict::{Unverified, Valid},
    };
    assert_eq!(
        answer(&activity, &forwarded),
        [(Valid, Forwarded), (Unverified, Duplicate)]
    );
    assert_eq!(answer(&activity, &refused), [(Unverified, Refused)]);
    assert_eq!(answer(&activity, &failed), [(Valid, SendFailed)]);
    assert_eq!(answer(&activity, &shed), [(Unverified, Shed)]);
    assert_eq!(answer(&activity, &unseen), []);
    assert_eq!(activity.forgotten_until(Forwarded), None);
}

#[test]
fn a_flood_that_borrows_a_signature_hides_nothing_but_newer_valid_traffic_replaces_it() {
    for forward_invalid in [false, true] {
        let mut rig = with_history();
        let activity = rig.activity();
        rig.set_forward_invalid(forward_invalid);
        // Its second signature is what the forgeries spoil.
        let mut real = transaction(0, 2, 300);
        let first = real.len() - 128;
        real[first + 1] = 42;
        let name = real[first..].first_chunk().unwrap();
        for id in 0..10_000_u64 {
            let mut forgery = forge(real.clone(), 0);
            forgery[8..16].copy_from_slice(&id.to_le_bytes());
            rig.send(&forgery, host(2));
            if id == 100 {
                rig.send(&real, host(1));
            }
            rig.turn();
        }
        rig.drain();
        let senders = activity.busiest_senders(2, rig.clock.now());
        let would_drop = [0, 1].map(|index| senders[index].would_drop);
        assert_eq!(would_drop, [if forward_invalid { 10_000 } else { 0 }, 0]);
        let [genuine, forged] = activity.find_signature(name)[..] else {
            panic!("there should be two records");
        };
        assert_eq!(
            (genuine.verdict, genuine.outcome),
            (Verdict::Valid, Outcome::Forwarded)
        );
        assert_eq!((genuine.packets, genuine.address.network()), (1, host(1)));
        assert_eq!(
            (forged.verdict, forged.packets),
            (
                Verdict::BadSignature,
                if forward_invalid { 256 } else { 1024 }
            )
        );
        assert_eq!(forged.outcome == Outcome::Forwarded, forward_invalid);

        (1..2000).for_each(|id| rig.send(&signed(id), host(1)));
        rig.drain();
        assert_eq!(activity.find_signature(name).len(), 1);
        assert!(activity.forgotten_until(Outcome::Forwarded) > Some(genuine.time));
    }
}

#[test]
fn only_streams_that_a_rate_held_back_count_as_throttled() {
    let mut rig = Rig::new(config());
    rig.set_unstaked_rate(30);
    let mut ask = |wanted| {
        let granted = rig.credit(0, &connection(host(1), &Account::default()), 0, wanted);
        (
            granted,
            rig.totals()[Of::Throttled(0, SenderClass::Unstaked)],
        )
    };
    assert_eq!([4, 4, 4, 4].map(&mut ask), [(4, 0), (4, 0), (2, 2), (0, 2)]);
}
