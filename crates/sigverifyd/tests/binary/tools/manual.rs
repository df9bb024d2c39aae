//! The man pages and the completions.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use sigverify_harness::{Ran, binary, sigverifyd};

#[test]
fn every_command_has_a_man_page() {
    let home = TempDir::new().unwrap();
    let folder = home.path().join("man/man1");
    Ran::new(sigverifyd("man").arg(&folder)).exits(0);
    for (page, word) in [
        ("sigverifyd", "Exit status"),
        ("sigverifyd-run", r"\-\-forward"),
        ("sigverifyd-check", r"\-\-config"),
        ("sigverifyd-top", r"\-\-once"),
        ("sigverifyd-identity-new", "sigverifyd identity new"),
    ] {
        let text = fs::read_to_string(folder.join(format!("{page}.1"))).unwrap();
        assert!(text.contains(word), "{word} in {text}");
    }
}

#[test]
fn bash_completes_a_flags_values() {
    if !sigverify_testkit::have_program("bash") {
        return;
    }
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(sigverifyd check --io u) COMP_CWORD=3
        _sigverifyd sigverifyd u --io
        echo "${COMPREPLY[@]}""#;
    let offered = Ran::new(Command::new("bash").args(["-c", script, binary()]));
    assert_eq!(offered.exits(0).text(), "uring\n");
}
