//! Makes two modules of solana-core's own `sigverify.rs`: `stock`, and `patched` by the script
//! that operators use.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const PROJECT: &str = "../../..";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let version = agave_version();
    let source = run(script(".ci/crate-source").args(["solana-core", version]));
    let mut modules = String::new();
    for module in ["stock", "patched"] {
        let copy = out.join(module);
        fs::create_dir_all(copy.join("src")).unwrap();
        for file in ["Cargo.toml", "src/sigverify.rs"] {
            fs::copy(Path::new(source.trim_end()).join(file), copy.join(file)).unwrap();
        }
        let path = copy.join("src/sigverify.rs");
        modules += &format!("#[allow(dead_code, clippy::all)] #[path = {path:?}] mod {module};\n");
    }
    run(script("deploy/agave/apply").arg(out.join("patched")));
    fs::write(out.join("modules.rs"), modules).unwrap();
    println!("cargo::rerun-if-changed={PROJECT}/deploy/agave");
    println!("cargo::rustc-env=AGAVE_VERSION={version}");
    // The few types that differ between versions are chosen by `cfg(agave = "4.2")` and the like.
    let series: Vec<_> = version.split('.').take(2).collect();
    println!("cargo::rustc-check-cfg=cfg(agave, values(any()))");
    println!("cargo::rustc-cfg=agave={:?}", series.join("."));
}

/// The version at which the manifest pins Agave's crates.
fn agave_version() -> &'static str {
    let (_, rest) = include_str!("Cargo.toml")
        .split_once("solana-perf = { version = \"=")
        .expect("the manifest pins solana-perf");
    rest.split('"').next().unwrap()
}

fn script(path: &str) -> Command {
    Command::new(Path::new(PROJECT).join(path))
}

fn run(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap()
}
