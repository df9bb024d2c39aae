//! Compiles C programs against the header and the built libraries, and runs them.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sigverify::{CConfig, CItem, Error};
use sigverify_ed25519::Backend;

const HEADER: &str = include_str!("../include/sigverify.h");

/// Cargo leaves the libraries beside this test.
fn library(extension: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    test.with_file_name("libsigverify")
        .with_extension(extension)
}

fn output_of(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    String::from_utf8(output.stdout).unwrap()
}

fn compiler(source: impl AsRef<Path>) -> Command {
    let mut command = Command::new("cc");
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command.args(["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]);
    command.arg("-Iinclude").arg(source.as_ref());
    command
}

fn build_and_run(source: &str, library: &Path, args: &[&str]) -> String {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("program");
    let mut compiler = compiler(source);
    compiler.arg(library).args(["-lpthread", "-ldl", "-lm"]);
    output_of(compiler.arg("-o").arg(&program));
    output_of(Command::new(program).args(args))
}

#[test]
fn the_example_runs_with_either_library() {
    for extension in ["a", "so"] {
        assert_eq!(
            build_and_run("examples/verify.c", &library(extension), &[]),
            "alone: 1\npreloaded: 1\nsigned: 1, altered: 0\nfirst signer: 1, second signer: 1\n"
        );
    }
}

#[test]
fn the_library_does_what_the_header_promises() {
    let present = [Backend::avx512(), Backend::avx2()].map(|backend| backend.map_or("0", |_| "1"));
    build_and_run("tests/contract.c", &library("so"), &present);
}

#[test]
fn the_header_declares_exactly_the_exported_functions() {
    let mut nm = Command::new("nm");
    let symbols = output_of(nm.args(["--dynamic", "--defined-only"]).arg(library("so")));
    let exported = symbols.lines().filter_map(|line| line.split_once(" T "));
    let exported: BTreeSet<_> = exported.map(|(_, name)| name).collect();

    let words = HEADER.split([' ', '*', '\n']);
    let declared = words.filter_map(|word| Some(word.split_once('(')?.0));
    let declared: BTreeSet<_> = declared.filter(|name| !name.is_empty()).collect();
    assert_eq!(declared, exported);
}

#[test]
fn the_header_has_the_same_constants_and_layouts() {
    let constants = [
        ("OK", 0),
        ("ERROR_NULL", Error::Null as u32),
        ("ERROR_VALUE", Error::Value as u32),
        ("ERROR_UNSUPPORTED", Error::Unsupported as u32),
        ("ERROR_MEMORY", Error::Memory as u32),
        ("ERROR_INTERNAL", Error::Internal as u32),
        ("RULE_STRICT", CConfig::RULE_STRICT),
        ("RULE_SIMD0376", CConfig::RULE_SIMD0376),
        ("BACKEND_AUTO", CConfig::BACKEND_AUTO),
        ("BACKEND_AVX512", CConfig::BACKEND_AVX512),
        ("BACKEND_PORTABLE", CConfig::BACKEND_PORTABLE),
        ("BACKEND_AVX2", CConfig::BACKEND_AVX2),
    ];
    let include_guard = 1;
    let defines = HEADER.matches("#define").count();
    assert_eq!(defines, constants.len() + include_guard);

    let mut facts =
        Vec::from(constants.map(|(name, value)| format!("SIGVERIFY_{name} == {value}")));
    macro_rules! same_layout {
        ($c:literal, $rust:ty, $($field:ident),+) => {
            facts.push(format!("sizeof({}) == {}", $c, size_of::<$rust>()));
            $(
                let offset = offset_of!($rust, $field);
                facts.push(format!("offsetof({}, {}) == {offset}", $c, stringify!($field)));
            )+
        };
    }
    same_layout! { "sigverify_config", CConfig, rule, backend, hot_key_memory }
    same_layout! { "sigverify_item", CItem, public_key, signature, message, message_len }

    let mut text = String::from("#include \"sigverify.h\"\n");
    for fact in facts {
        text += &format!("_Static_assert({fact}, \"{fact}\");\n");
    }
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    fs::write(&source, text).unwrap();
    output_of(compiler(&source).arg("-fsyntax-only"));
}
