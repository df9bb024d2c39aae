//! Writes the docs' tables and plots from the records in `benches/results/`.

mod markdown;
mod numbers;
mod plots;
mod record;
mod tables;
mod trend;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use record::{CLASSES, Record};

/// The pages in these folders may have markers.
const FOLDERS: [&str; 4] = [".", "docs", "docs/internals", "docs/reference"];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let (root, is_check) = match arguments[..] {
        [root] => (Path::new(root), false),
        [root, "--check"] => (Path::new(root), true),
        [root, "--trend", file] => return write(Path::new(file), &trend::draw(Path::new(root))?),
        _ => bail!("usage: benches/report/write [--check | --trend FILE]"),
    };
    for (path, text) in generate(root)? {
        if read(&path).is_ok_and(|present| present == text) {
            continue;
        }
        ensure!(
            !is_check,
            "{} is stale; run benches/report/write",
            path.display()
        );
        write(&path, &text)?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Returns each page and image with the text that it should hold.
fn generate(root: &Path) -> Result<Vec<(PathBuf, String)>> {
    let mut records = Vec::new();
    for class in CLASSES {
        let path = root.join(class.path());
        if path.exists() {
            records.push(Record::parse(class, &read(&path)?).context(class.path())?);
        }
    }
    let best = records
        .first()
        .context("there is no record; run benches/run")?;
    let mut files = vec![
        (
            root.join("docs/images/verifier.svg"),
            plots::verifier(best)?,
        ),
        (
            root.join("docs/images/offered-load.svg"),
            plots::offered_load(&records)?,
        ),
    ];
    let block = |name: &str| match name {
        "machines" => Ok(tables::machines(&records)),
        _ => tables::render(include_str!("../tables.txt"), name, &records),
    };
    for folder in FOLDERS {
        for entry in fs::read_dir(root.join(folder)).context(folder)? {
            let page = entry?.path();
            if page.extension().is_some_and(|extension| extension == "md") {
                let text = markdown::fill(&read(&page)?, block);
                let text = text.with_context(|| page.display().to_string())?;
                files.push((page, text));
            }
        }
    }
    Ok(files)
}
