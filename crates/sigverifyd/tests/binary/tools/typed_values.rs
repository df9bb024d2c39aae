//! A count or a name means the same in every command.

use sigverify_harness::{Peer, Ran, Sink, sigverifyd};

fn run(words: &str, input: &[u8]) -> Ran {
    Ran::with_input(&mut sigverifyd(words), input)
}

#[test]
fn counts_take_suffixes_and_names_take_any_case() {
    let plain = "gen -n 100 --skip 1000000 --signers 2000 --rate 50000 --senders 1000 \
                 --format pcap --versions v0 --size mainnet";
    let short = "gen -n 0.1k --skip 1M --signers 2K --rate 50k --senders 1k \
                 --format PCAP --versions V0 --size Mainnet";
    let capture = run(plain, b"").exits(0).stdout;
    assert!(run(short, b"").exits(0).stdout == capture);
    run("gen -n 1 --signers NEW", b"").exits(0);
    run(
        "verify --rule Strict --backend PORTABLE --encoding Hex",
        &capture,
    )
    .exits(0);
    assert_eq!(run("hot-keys --top 0.01k", &capture).lines().len(), 10);

    let validator = Peer::new();
    let replay = format!(
        "replay --count 0.02k --rate MAX --to {}",
        validator.address()
    );
    run(&replay, &capture).exits(0).says("sent 20 packets");
    let sink = Sink::start("udp", &["--count", "50k", "--idle", "1ms"]);
    validator.send_bytes(sink.address, &[b"only"]);
    sink.finish().exits(1).says("expected 50,000 packets");
}

#[test]
fn a_count_that_makes_no_sense_is_refused_with_examples() {
    run("gen --count lots", b"").exits(2).says("50k or 1.5M");
    run("gen --senders 1M", b"").exits(2).says("--senders");
    run("verify --workers 2k", b"").exits(2).says("1 to 1024");
}
