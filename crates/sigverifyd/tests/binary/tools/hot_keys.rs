//! `hot-keys`.

use sigverify_traffic::{Generator, Profile, Signers};
use sigverify_transaction::Transaction;

use super::{base64_lines, file, name, run, run_into_closed_pipe};

/// A key, and `count` transactions by it.
fn signed_by_one(seed: u64, count: usize, forged: f64) -> (String, String) {
    let profile = Profile {
        seed,
        signers: Signers::Pool {
            count: 1,
            skew: 0.0,
        },
        forged,
        ..Profile::default()
    };
    let generator = Generator::new(&profile).unwrap();
    let packets: Vec<_> = generator
        .iter()
        .take(count)
        .map(|packet| packet.bytes)
        .collect();
    let key = Transaction::parse(&packets[0]).unwrap().signers()[0];
    (bs58::encode(key).into_string(), base64_lines(&packets))
}

#[test]
fn signers_of_valid_transactions_are_ranked() {
    let [rare, busy, middling, forger] = [(1, 1, 0.0), (2, 6, 0.0), (3, 3, 0.0), (4, 20, 1.0)]
        .map(|(seed, count, forged)| signed_by_one(seed, count, forged));
    let input = [&*rare.1, &busy.1, &middling.1, &forger.1, "AAAA\n"].concat();

    let all = run(&["hot-keys"], &input).exits(0);
    let all = all.says("31 packets, 10 valid, with 10 signatures by 3 signers");
    assert_eq!(all.lines(), [&busy.0, &middling.0, &rare.0]);

    let path = file("old");
    let top = run(&["hot-keys", "--top", "2", "--output", name(&path)], &input).exits(0);
    let table: Vec<Vec<_>> = top
        .stderr
        .lines()
        .skip(2)
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(table, [["1", "6", "60.0%"], ["2", "9", "90.0%"]]);
    let saved = || {
        let keys = sigverify_files::hot_keys::read(&path).unwrap();
        keys.iter()
            .map(|key| bs58::encode(key).into_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(saved(), all.lines()[..2]);

    for useless in [forger.1, input + "oh no!"] {
        run(&["hot-keys", "--output", name(&path)], useless).exits(2);
        assert_eq!(saved(), all.lines()[..2]);
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let traffic = file(
        run(
            &["gen", "-n", "400", "--signers", "new", "--signatures", "10"],
            "",
        )
        .stdout,
    );
    assert_eq!(
        run_into_closed_pipe(&["hot-keys", name(&traffic)])
            .exits(0)
            .stderr,
        ""
    );
}
