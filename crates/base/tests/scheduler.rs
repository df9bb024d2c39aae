//! The scheduler on its own, as a server uses it to order grants of streams.

use sigverify_base::{Backing, Rank, Scheduler, Source};

/// Each entry is a connection that always has one request waiting. Returns their percentages.
fn shares(connections: &[Source]) -> Vec<f64> {
    let mut scheduler = Scheduler::new(1, 64);
    let mut served = vec![0.0; connections.len()];
    for (connection, &source) in connections.iter().enumerate() {
        scheduler.push(source, 64, 0, Rank::IN_ORDER, connection);
    }
    for _ in 0..10_000 {
        let connection = scheduler.pop().unwrap();
        served[connection] += 0.01;
        scheduler.push(connections[connection], 64, 0, Rank::IN_ORDER, connection);
    }
    served
}

#[track_caller]
fn assert_shares(actual: &[f64], expected: &[f64]) {
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() < 1.0;
    assert!(actual.iter().zip(expected).all(is_near), "{actual:?}");
}

#[test]
fn shares_follow_stake_and_weight_and_not_the_number_of_connections() {
    let (greater, lesser) = (
        Source::new(1).with_stake(300),
        Source::new(2).with_stake(100),
    );
    let unstaked = |key, weight| Source::new(key).with_weight(weight).established();
    let served = shares(&[
        greater,
        unstaked(3, 1),
        unstaked(4, 3),
        lesser,
        lesser,
        lesser,
    ]);
    let lesser = served[3..].iter().sum();
    assert_shares(
        &[served[0], served[1], served[2], lesser],
        &[60.0, 5.0, 15.0, 20.0],
    );
}

#[test]
fn a_tiny_stake_gets_what_an_unstaked_source_gets() {
    let [whale, tiny] =
        [(1, u32::MAX), (2, 1)].map(|(key, stake)| Source::new(key).with_stake(stake));
    let unstaked = Source::new(3).established();
    assert_shares(&shares(&[whale, tiny, unstaked]), &[80.0, 10.0, 10.0]);
}

#[test]
fn new_sources_share_a_fifth_beside_established_ones() {
    let sources = [Source::new(1).established(), Source::new(2), Source::new(3)];
    assert_shares(&shares(&sources), &[80.0, 10.0, 10.0]);
}

#[test]
fn a_source_that_queues_one_dear_item_at_a_time_still_pays_for_it() {
    let (mut scheduler, mut served) = (Scheduler::new(2, 1), [0, 0]);
    let costs = [1, 10];
    let push = |scheduler: &mut Scheduler<usize>, source: usize| {
        scheduler.push(
            Source::new(source as u64),
            costs[source],
            0,
            Rank::IN_ORDER,
            source,
        );
    };
    (0..2).for_each(|source| push(&mut scheduler, source));
    for _ in 0..1100 {
        let source = scheduler.pop().unwrap();
        served[source] += 1;
        push(&mut scheduler, source);
    }
    assert!((95..=105).contains(&served[1]), "{served:?}");
}

#[test]
fn sources_whose_keys_collide_get_no_more_than_their_shares() {
    let keys = [1, 2, 3, 4, 7, 7 + (1 << 20), 7 + (2 << 20)];
    let mut scheduler = Scheduler::new(keys.len(), 1);
    let push = |scheduler: &mut Scheduler<usize>, number: usize| {
        scheduler.push(Source::new(keys[number]), 4, 0, Rank::IN_ORDER, number);
    };
    (0..keys.len()).for_each(|number| push(&mut scheduler, number));
    let mut served = [0; 7];
    for _ in 0..1000 {
        let turn = [(); 3].map(|()| scheduler.pop().unwrap());
        for number in turn {
            served[number] += 1;
            push(&mut scheduler, number);
        }
    }
    assert!(served.iter().all(|n| (420..440).contains(n)), "{served:?}");
}

#[test]
fn eviction_takes_every_item_but_the_kept_ones_and_the_longest_queue_first() {
    let mut scheduler = Scheduler::new(64, 1);
    scheduler.keep(|&(_, is_kept): &(u64, bool)| is_kept);
    // The items of source 4 wait behind a kept one.
    for (key, count, is_kept) in [
        (1, 20, true),
        (2, 1, false),
        (3, 5, false),
        (4, 1, true),
        (4, 2, false),
    ] {
        for _ in 0..count {
            scheduler.push(
                Source::new(key).established(),
                1,
                1000,
                Rank::IN_ORDER,
                (key, is_kept),
            );
        }
    }
    let evicted: Vec<_> = std::iter::from_fn(|| scheduler.evict()).collect();
    assert_eq!(evicted[..4], [(3, false); 4]);
    assert_eq!(evicted[6..], [(4, false); 2]);
    assert_eq!(scheduler.len(), 21);
}

#[test]
fn a_kept_item_that_pays_little_does_not_shield_the_rest_of_its_flow() {
    let mut scheduler = Scheduler::new(64, 1);
    scheduler.keep(|&(_, is_kept): &(u64, bool)| is_kept);
    for (key, count, priority, is_kept) in
        [(1, 1, 1, true), (1, 20, 1 << 20, false), (2, 3, 1, false)]
    {
        for _ in 0..count {
            let rank = Rank::new(priority, Backing::Unchecked);
            scheduler.push(
                Source::new(key).established(),
                1,
                1000,
                rank,
                (key, is_kept),
            );
        }
    }
    assert_eq!([(); 10].map(|()| scheduler.evict()), [Some((1, false)); 10]);
}

/// An item is its level and its serial number, so that the model is a sorted list.
#[test]
fn a_source_is_served_from_its_best_and_evicted_from_its_worst() {
    let mut random = fastrand::Rng::with_seed(0);
    let (mut scheduler, mut model) = (Scheduler::new(8, 1), Vec::<(u64, u32)>::new());
    for serial in 0..100_000 {
        // Growing and shrinking take turns, so that the flow is often short or gone.
        if random.u32(..10) < 4 + serial / 100 % 3 {
            let priority = random.u64(..8);
            let rank = Rank::new(priority, Backing::Unchecked);
            scheduler.push(Source::new(1), 1, 1, rank, (priority, serial));
            model.push((priority, serial));
            continue;
        }
        let (taken, expected) = if random.bool() {
            let best = model.iter().max_by_key(|item| (item.0, !item.1));
            (scheduler.pop(), best.copied())
        } else {
            (scheduler.evict(), model.iter().min().copied())
        };
        assert_eq!(taken, expected);
        model.retain(|&item| Some(item) != taken);
    }
}

#[test]
fn every_item_leaves_once_whatever_is_revised() {
    let mut random = fastrand::Rng::with_seed(0);
    let (mut scheduler, mut left) = (Scheduler::new(8, 1), Vec::new());
    let backings = [
        Backing::Unchecked,
        Backing::Awaited,
        Backing::Held,
        Backing::Lacking,
    ];
    for serial in 0..50_000 {
        let rank = Rank::new(random.u64(..5), random.choice(backings).unwrap());
        scheduler.push(Source::new(random.u64(..6)), 1, 1, rank, serial);
        scheduler.review(3, |_, rank| {
            rank.is_urgent |= random.u8(..9) == 0;
            if rank.backing == Backing::Awaited {
                rank.backing = random.choice(backings).unwrap();
            }
        });
        for _ in 0..random.u8(..3) {
            left.extend([Scheduler::pop, Scheduler::evict][random.usize(..2)](
                &mut scheduler,
            ));
        }
    }
    left.extend(std::iter::from_fn(|| scheduler.pop()));
    left.sort_unstable();
    assert!(left.into_iter().eq(0..50_000));
}

#[test]
fn a_held_fee_wins_half_of_the_turns_and_no_other_claim_wins_any() {
    for (backing, priority, expected) in [
        (Backing::Held, 9, 500..=625),
        (Backing::Held, 1, 249..=251),
        (Backing::Awaited, 9, 125..=250),
        (Backing::Unchecked, 9, 125..=250),
        (Backing::Lacking, 9, 125..=250),
    ] {
        let mut scheduler = Scheduler::new(8, 1);
        for _ in 0..1000 {
            for key in 1..4 {
                scheduler.push(Source::new(key), 1, 1, Rank::new(1, Backing::Held), key);
            }
            scheduler.push(Source::new(0), 1, 1, Rank::new(priority, backing), 0);
        }
        let served = (0..1000).filter(|_| scheduler.pop() == Some(0)).count();
        assert!(expected.contains(&served), "{backing:?}: {served}");
    }
}
