//! The commands other than `run` and `check`, through the built binary.

mod bench;
mod formats;
mod generate;
mod hot_keys;
mod manual;
mod replay_and_sink;
mod text_files;
mod top;
mod typed_values;
mod verify;

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::*;
use sigverify_harness::{Ran, sigverifyd};
use sigverify_traffic::{Fate, Packet, Profile, ReadOptions, Reader};
use tempfile::{NamedTempFile, TempPath};

/// The binary, with all three of its streams piped.
fn command(args: &[&str]) -> Command {
    let mut command = sigverifyd("");
    command.args(args).stdin(Stdio::piped());
    command
}

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Ran {
    Ran::with_input(&mut command(args), input.as_ref())
}

fn read(path: &Path) -> Vec<Packet> {
    let reader = Reader::open(&[path.to_owned()], &ReadOptions::default());
    reader.unwrap().map(Result::unwrap).collect()
}

/// Packets of every fate, and what `verify` must say of each.
fn mixed_traffic(count: u64) -> (Vec<Vec<u8>>, Vec<&'static str>) {
    let profile = Profile {
        signatures: Some(1..=3),
        forged: 0.2,
        malformed: 0.2,
        repeated: 0.1,
        ..Profile::default()
    };
    let verdict = |fate| match fate {
        Fate::Valid | Fate::Repeat => "ok",
        Fate::Forged => "bad_signature",
        Fate::Malformed => "malformed",
    };
    let packets = sigverify_harness::generate(profile, count).into_iter();
    packets
        .map(|packet| (packet.bytes, verdict(packet.fate)))
        .unzip()
}

fn base64_lines(packets: &[Vec<u8>]) -> String {
    packets
        .iter()
        .map(|packet| BASE64_STANDARD.encode(packet) + "\n")
        .collect()
}

/// Reads the first byte of a long output and then closes the pipe, as `head` does.
fn run_into_closed_pipe(args: &[&str]) -> Ran {
    let mut child = command(args).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    Ran::wait(child)
}

fn file(content: impl AsRef<[u8]>) -> TempPath {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file.into_temp_path()
}

fn name(path: &Path) -> &str {
    path.to_str().unwrap()
}
