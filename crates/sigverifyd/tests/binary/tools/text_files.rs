//! Every file that an operator writes is read alike, however it was saved.

use super::{file, name, run};

const KEY: &str = "11111111111111111111111111111111";

fn saved_forms(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.replace('\n', "\r").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

#[test]
fn the_daemon_and_the_guard_read_the_same_overrides() {
    let text = format!("# ours\nstaked_map_id:\n  {KEY}:\u{a0}{}\n", u64::MAX);
    for form in saved_forms(&text) {
        let overrides = file(form);
        let config = file(format!("stakes.overrides = {:?}", name(&overrides)));
        run(&["check", "--config", name(&config)], "").has("ok", "configuration", &["valid"]);

        // The guard stops at once, with an error that shows that it has read the amount.
        let flags = "guard --ledger . --advertise-tpu 127.0.0.1:8009=127.0.0.1:9009 --stake 1";
        let mut flags: Vec<_> = flags.split(' ').collect();
        flags.extend(["--overrides", name(&overrides)]);
        run(&flags, "").exits(2).says("overflow");
    }
}

#[test]
fn a_configuration_its_hot_keys_and_its_keypair_are_read_alike() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let public_key = run(&["identity", "new", name(&path("id.json"))], "").stdout;
    let keypairs = saved_forms(&std::fs::read_to_string(path("id.json")).unwrap());
    let hot_keys = saved_forms(&format!("# busy\n{KEY}\n"));
    let configs =
        saved_forms("# é\nidentity\u{a0}= 'id.json'\n[hot_keys]\npreload =\u{a0}\"a\u{a0}b\"\n");
    for ((keypair, hot_keys), config) in keypairs.iter().zip(hot_keys).zip(configs) {
        std::fs::write(path("id.json"), keypair).unwrap();
        // The no-break space in a quoted name must be kept for this file to be found.
        std::fs::write(path("a\u{a0}b"), hot_keys).unwrap();
        std::fs::write(path("config"), config).unwrap();
        run(&["check", "--config", name(&path("config"))], "").has(
            "ok",
            "configuration",
            &["valid"],
        );
        let shown = run(&["identity", "show", name(&path("id.json"))], "");
        assert_eq!(shown.stdout, public_key);
    }
}

#[test]
fn latin_1_is_refused_in_a_value_but_not_in_a_comment() {
    let comment = file(b"# caf\xe9\n");
    run(&["check", "--config", name(&comment)], "").has("ok", "configuration", &["valid"]);
    let value = file(b"\nhot_keys.save = \"caf\xe9\"\n");
    let ran = run(&["check", "--config", name(&value)], "").exits(2);
    ran.says("line 2: a string is not valid UTF-8");
}
