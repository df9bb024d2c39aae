//! The guard fails open and recovers, with nobody acting.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use sigverify_agave_validator::harness::BINARY;

use super::*;

/// Starts a validator that knows nothing of the daemon, then the daemon and its guard.
/// Returns once traffic is diverted by `method`, which is `redirect` or `advertise`.
fn go_live(method: &str) -> (Validator, Filter, Daemon, Daemon) {
    let validator = Validator::start("", None);
    let filter = Filter::new(&validator).with_forwards(&validator);
    let daemon = filter.start();
    let guard = start_guard(&validator, method);
    wait_until_diverted(&guard);
    (validator, filter, daemon, guard)
}

fn start_guard(validator: &Validator, method: &str) -> Daemon {
    let pair = |own: SocketAddr, daemon: SocketAddr| match method {
        "redirect" => format!("{}={}", own.port(), daemon.port()),
        _ => format!("{own}={daemon}"),
    };
    let wrapper = validator.network.on_host();
    let mut words = wrapper.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .args([BINARY, "guard", &format!("--metrics={HOST}:9464")])
        .arg(format!("--{method}-tpu={}", pair(validator.tpu, TPU)))
        .arg(format!(
            "--{method}-forwards={}",
            pair(validator.forwards, FORWARDS)
        ))
        .arg("--ledger")
        .arg(validator.ledger())
        .arg("--state-dir")
        .arg(validator.ledger().with_file_name("guard"));
    Daemon::spawn_unready(command)
}

fn count_lines(guard: &Daemon, words: &str) -> usize {
    guard
        .log()
        .iter()
        .filter(|line| line.contains(words))
        .count()
}

fn wait_until_diverted(guard: &Daemon) {
    wait_for("the guard to divert traffic", || {
        (count_lines(guard, "traffic goes through the daemon") > 0).then_some(())
    });
    assert_eq!(count_lines(guard, "cannot confirm"), 0);
}

fn kill(daemon: &mut Daemon) -> Instant {
    daemon.signal(Signal::KILL);
    daemon.wait();
    Instant::now()
}

/// Starts a new client twice a second, at the address that is advertised at that moment, and
/// returns the time from `start` until one has landed a transfer.
fn time_until_a_new_client_lands(validator: &Validator, start: Instant) -> Duration {
    let mut clients = Vec::new();
    let (index, time) = wait_for("a new client to land", || {
        if start.elapsed() >= Duration::from_millis(500) * clients.len() as u32 {
            let sender = Sender::new(validator.advertised()[0], SPAMMER + clients.len() as u8);
            clients.push((sender.transfer(validator, 1), sender));
        }
        sleep(Duration::from_millis(100));
        let mut numbered = clients.iter().enumerate();
        numbered.find_map(|(index, client)| Some((index, client.0.processed_after(start)?)))
    });
    clients[index].0.assert_all_confirmed();
    time
}

#[test]
fn on_one_host_going_live_loses_nothing_and_clients_outlive_the_daemon() {
    let validator = Validator::start("", None);
    let socket = fs::metadata(validator.ledger().join("admin.rpc")).unwrap();
    assert_eq!(
        socket.permissions().mode() & 0o077,
        0,
        "other users can open the admin socket"
    );

    let early = Sender::new(validator.tpu, STAKED);
    let early_transfers = early.transfer(&validator, usize::MAX);
    let filter = Filter::new(&validator).with_forwards(&validator);
    let mut daemon = filter.start();
    let mut guard = start_guard(&validator, "redirect");
    wait_until_diverted(&guard);
    let running = Sender::new(validator.tpu, HONEST);
    let transfers = running.transfer(&validator, usize::MAX);
    transfers.time_to_land(Instant::now());
    assert!(daemon.metrics().outcome("forwarded") > 0);
    early_transfers.assert_all_confirmed();

    kill(&mut daemon);
    let mut daemon = filter.start();
    let time = transfers.time_to_land(Instant::now());
    println!("after a restart, the running client landed in {time:?}");
    assert!(time < seconds(3) && daemon.metrics().outcome("forwarded") > 0);

    let death = kill(&mut daemon);
    let new = time_until_a_new_client_lands(&validator, death);
    let running = transfers.time_to_land(death);
    println!(
        "without the daemon, a new client landed in {new:?}, and a running one in {running:?}"
    );
    assert!(new < seconds(5) && running < seconds(35));
    guard.stop();
}

#[test]
fn with_an_advertised_address_a_new_client_lands_soon_after_the_daemon_dies() {
    let (validator, _filter, mut daemon, mut guard) = go_live("advertise");
    wait_for("the daemon's addresses", || {
        (validator.advertised() == [TPU, FORWARDS]).then_some(())
    });
    time_until_a_new_client_lands(&validator, Instant::now());
    assert!(daemon.metrics().outcome("forwarded") > 0);

    let time = time_until_a_new_client_lands(&validator, kill(&mut daemon));
    println!("a new client landed in {time:?}");
    assert!(time < seconds(5));
    assert_eq!(validator.advertised(), [validator.tpu, validator.forwards]);
    guard.stop();
}

#[test]
fn the_daemon_is_staked_again_soon_after_the_validator_restarts() {
    let (mut validator, _filter, daemon, mut guard) = go_live("redirect");
    let (honest, busy) = (
        Sender::new(validator.tpu, HONEST),
        Sender::new(validator.tpu, SPAMMER),
    );
    let transfers = honest.transfer(&validator, usize::MAX);
    transfers.time_to_land(Instant::now());

    validator.restart();
    let confirming = Instant::now();
    time_until_staked(&daemon, &busy);
    println!("staked again after {:?}", confirming.elapsed());
    assert!(confirming.elapsed() < seconds(15));
    assert_eq!(daemon.get("/forwardingz").status, 200);
    transfers.time_to_land(confirming);
    guard.stop();
}
