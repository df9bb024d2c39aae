//! Workers that sleep until their thread's waker is called.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use sigverify_pipeline::{
    Config, Count, Intake, Listeners, Outcome, Outlet, Pipeline, Policy, Route, Transport, Worker,
};

use crate::rig::*;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_batch_wakes_one_worker_and_a_dedicated_one_first() {
    let config = Config {
        intakes: 2,
        workers: 3,
        ..config()
    };
    let (pipeline, clock) = (Pipeline::new(&config, 1, None).0, VirtualClock::default());
    let threads = [(); 4].map(|()| Arc::new(Wakes::default()));
    let wakers = threads.clone().map(Waker::from);
    let wakes = || threads.each_ref().map(|wakes| wakes.0.swap(0, SeqCst));
    let worker =
        |thread: usize| Worker::new(&pipeline, thread, clock.clone(), wakers[thread].clone());
    let mut workers = [0, 1, 2].map(worker);
    let mut intakes = [0, 3].map(|thread| Intake::new(&pipeline, wakers[thread].clone()));
    drop(pipeline);
    assert!(workers.iter_mut().all(Worker::park));

    for (id, woken) in [(0, [0, 1, 0, 0]), (1, [0, 0, 1, 0]), (2, [1, 0, 0, 0])] {
        intakes[1].accept(&arrival(&small(id), host(1)), 0);
        intakes[1].dispatch(&clock);
        assert_eq!(wakes(), woken);
        assert!(!workers[1].park(), "a batch is waiting");
        assert!(workers[1].step(&clock));
    }

    assert!(workers.iter_mut().all(Worker::park) && !workers[0].is_finished());
    drop(intakes);
    assert_eq!(wakes(), [1, 1, 1, 0]);
    assert!(workers.iter_mut().all(|w| w.is_finished() && !w.park()));
}

#[test]
fn a_worker_stays_busy_beside_an_intake_that_also_verifies() {
    let mut rig = Rig::new(Config {
        workers: 2,
        ..config()
    });
    let (mut ids, mut idle_steps) = (0.., 0);
    for _ in 0..200 {
        // While the first thread receives and verifies a batch, the second has time for three.
        ids.by_ref()
            .take(400)
            .for_each(|id| rig.send(&small(id), host(1)));
        rig.intakes[0].dispatch(&rig.clock);
        for worker in [0, 1, 1, 1] {
            idle_steps += u32::from(!rig.work(worker));
        }
    }
    assert!(rig.totals()[Outcome::Shed] > 0);
    assert!(idle_steps <= 6, "{idle_steps} of 600");
}

#[test]
fn only_a_small_batch_stays_on_a_thread_that_helps() {
    let config = Config {
        helpers: 1,
        ..config()
    };
    let (pipeline, clock) = (Pipeline::new(&config, 1, None).0, VirtualClock::default());
    let wakes = Arc::new(Wakes::default());
    let mut worker = Worker::new(&pipeline, 0, clock.clone(), Arc::clone(&wakes).into());
    let mut helper = Worker::new(&pipeline, 1, clock.clone(), own_waker());
    let mut intake = Intake::new(&pipeline, own_waker());
    intake.expect_help();
    for (ids, helped, woken) in [(0..1, 1, 0), (1..9, 9, 0), (9..18, 9, 1)] {
        assert!(worker.park());
        ids.for_each(|id| intake.accept(&arrival(&small(id), host(1)), 0));
        intake.dispatch(&clock);
        helper.help(&mut intake, &clock);
        assert_eq!(helper.ledger().snapshot()[Count::Signatures], helped);
        assert_eq!(wakes.0.load(SeqCst), woken);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn own_waker() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

struct Accepting;

impl Transport for Accepting {
    fn send(&mut self, _: &[&[u8]], statuses: &mut [SendStatus]) {
        statuses.fill(SendStatus::Sent);
    }
}

/// No thread sleeps with a time limit. The owner is slow, so the worker often runs out of parcels.
#[test]
fn no_wake_is_lost_between_real_threads() {
    const PACKETS: u64 = 3000;
    let (pipeline, mut control) = Pipeline::new(&config(), 1, None);
    let (mut intake, ledger) = (
        Intake::new(&pipeline, own_waker()),
        pipeline.owners_ledger(1, 1),
    );
    let (counters, (hand_over, outlets)) = (Arc::clone(&ledger), mpsc::channel());
    let owner = thread::spawn(move || {
        let mut outlet: Outlet = outlets.recv().unwrap();
        while ledger.snapshot().ended() < PACKETS {
            if outlet.is_empty() {
                thread::park();
            }
            thread::sleep(Duration::from_micros(100));
            outlet.step(&mut Accepting, &ledger, &VirtualClock::default());
        }
    });
    let outlet = control.open("", Arc::new(Unpark(owner.thread().clone())).into());
    control.set_policy(Policy {
        routes: vec![Route {
            destination: outlet.destination().clone(),
            listeners: Listeners::ALL,
            rate: None,
        }],
        ..Policy::default()
    });
    intake.follow_policy();
    hand_over.send(outlet).unwrap();
    let worker = thread::spawn(move || {
        let clock = VirtualClock::default();
        let mut worker = Worker::new(&pipeline, 0, clock.clone(), own_waker());
        drop(pipeline);
        while !worker.is_finished() {
            if !worker.step(&clock) && worker.park() {
                thread::park();
            }
        }
    });
    let clock = VirtualClock::default();
    for id in 0..PACKETS {
        intake.accept(&arrival(&small(id), host(1)), 0);
        let deadline = Instant::now() + Duration::from_secs(30);
        while !intake.is_idle() || (id == PACKETS - 1 && !owner.is_finished()) {
            assert!(Instant::now() < deadline, "a thread slept through its work");
            intake.dispatch(&clock);
            thread::sleep(Duration::from_micros(1));
        }
    }
    drop(intake);
    worker.join().unwrap();
    assert_eq!(counters.snapshot()[Outcome::Forwarded], PACKETS);
}
