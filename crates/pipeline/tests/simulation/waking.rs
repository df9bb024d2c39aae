//! Workers that sleep until their thread's waker is called.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use sigverify_pipeline::{Config, Intake, Outcome, Pipeline, Worker};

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
    let (pipeline, clock) = (Pipeline::new(&config, 1), VirtualClock::default());
    let threads = [(); 4].map(|()| Arc::new(Wakes::default()));
    let wakers = threads.clone().map(Waker::from);
    let wakes = || threads.each_ref().map(|wakes| wakes.0.swap(0, SeqCst));
    let worker =
        |thread: usize| Worker::with_waker(&pipeline, clock.clone(), wakers[thread].clone());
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
            idle_steps += u32::from(!rig.workers[worker].step(&rig.clock));
        }
    }
    assert!(rig.totals()[Outcome::Shed] > 0);
    assert!(idle_steps <= 6, "{idle_steps} of 600");
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[test]
fn no_wake_is_lost_between_real_threads() {
    let pipeline = Pipeline::new(&config(), 1);
    let mut intake = Intake::new(&pipeline, Waker::noop().clone());
    let worker = thread::spawn(move || {
        let (clock, waker) = (VirtualClock::default(), Arc::new(Unpark(thread::current())));
        let mut worker = Worker::with_waker(&pipeline, clock.clone(), waker.into());
        drop(pipeline);
        while !worker.is_finished() {
            if !worker.step(&clock) && worker.park() {
                thread::park();
            }
        }
    });
    let clock = VirtualClock::default();
    for id in 0..300 {
        intake.accept(&arrival(&small(id), host(1)), 0);
        let deadline = Instant::now() + Duration::from_secs(30);
        while !intake.is_idle() {
            assert!(
                Instant::now() < deadline,
                "the worker slept through a batch"
            );
            intake.dispatch(&clock);
            thread::yield_now();
        }
    }
    drop(intake);
    worker.join().unwrap();
}
