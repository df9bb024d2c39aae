//! Filters UDP port 9000 to port 9001 on loopback for ten seconds.

use std::time::Duration;

use sigverify_pipeline::Outcome;
use sigverify_runtime::{Daemon, Endpoint, Scheme, Spec};

fn main() -> anyhow::Result<()> {
    let listen = Endpoint::new(Scheme::Udp, "127.0.0.1:9000".parse()?);
    let forward = Endpoint::new(Scheme::Udp, "127.0.0.1:9001".parse()?);
    let (daemon, warnings) = Daemon::open(Spec::new(&[listen], &[forward])?)?;
    for warning in warnings {
        eprintln!("{warning}");
    }
    daemon.start();
    std::thread::sleep(Duration::from_secs(10));
    daemon.stop()?;
    let forwarded = daemon.monitor().totals()[Outcome::Forwarded];
    println!("forwarded {forwarded}");
    Ok(())
}
