//! Writes the docs' tables and plots from the records in `benches/results/`, and prints the
//! scorecard of the latest run.

mod draw;
mod markdown;
mod numbers;
mod results;
mod scorecard;
mod sections;
mod trend;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use results::Results;
use sections::{SECTIONS, Section};

/// A copy of the record that was last written.
const RESULTS: &str = "benches/results.json";
const RECORDS: &str = "benches/results";
/// The class of CPU that a marker without a prefix shows. Others are as in `avx2/headline`.
const MAIN_CLASS: &str = "avx512";
/// The pages in these folders may have markers, as may the README.
const FOLDERS: [&str; 2] = ["docs/internals", "docs/reference"];

/// What each file should hold, by its path from the root. With `None` it should not exist.
type Files = BTreeMap<String, Option<String>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (root, check) = match arguments.as_slice() {
        [root] => (Path::new(root), false),
        [root, flag] if flag == "--check" => (Path::new(root), true),
        _ => bail!("usage: benches/report/write [--check]"),
    };
    let results = Results::parse(&read(root, RESULTS)?).context(RESULTS)?;
    let mut files = generate(root)?;
    // The trend needs git's history, which a checkout may lack, so it is never checked.
    if !check {
        eprint!("{}", scorecard::write(&results));
        match trend::plot(root, results) {
            Ok(plot) => _ = files.insert(image("trend"), Some(plot.svg())),
            Err(error) => eprintln!("warning: the trend stays as it was: {error:#}"),
        }
    }

    files.retain(|path, text| read(root, path).ok() != *text);
    if check && !files.is_empty() {
        let stale = Vec::from_iter(files.into_keys()).join(", ");
        bail!("out of step with {RECORDS}: {stale}; run benches/report/write");
    }
    for (path, text) in files {
        let done = match text {
            Some(text) => fs::create_dir_all(root.join("docs/images"))
                .and_then(|()| fs::write(root.join(&path), text)),
            None => fs::remove_file(root.join(&path)),
        };
        done.with_context(|| format!("cannot update {path}"))?;
    }
    Ok(())
}

fn read(root: &Path, path: &str) -> Result<String> {
    fs::read_to_string(root.join(path)).with_context(|| format!("cannot read {path}"))
}

fn image(name: &str) -> String {
    format!("docs/images/{name}.svg")
}

fn pages(root: &Path) -> Result<Vec<String>> {
    let mut pages = vec!["README.md".to_owned()];
    for folder in FOLDERS {
        for entry in fs::read_dir(root.join(folder)).context(folder)? {
            pages.push(format!("{folder}/{}", entry?.file_name().display()));
        }
    }
    pages.retain(|page| page.ends_with(".md"));
    Ok(pages)
}

fn generate(root: &Path) -> Result<Files> {
    let mut files = Files::new();
    let mut unplaced = BTreeSet::from_iter(SECTIONS.iter().map(|&(name, _)| name));
    for page in pages(root)? {
        let filled = markdown::fill(&read(root, &page)?, |marker| {
            let (class, name) = marker.split_once('/').unwrap_or((MAIN_CLASS, marker));
            let known = SECTIONS.iter().find(|section| section.0 == name);
            let (_, section) = known.context("there is no such section")?;
            unplaced.remove(name);
            let record = format!("{RECORDS}/{class}.json");
            let results = Results::parse(&read(root, &record)?).context(record)?;
            let Section { plot, text } = section(&results)
                .unwrap_or_else(|| Section::text("*The recorded run did not measure this.*"));
            let stem = marker.replace('/', "-");
            let link = (plot.iter()).map(|plot| format!("![{}](../images/{stem}.svg)", plot.title));
            let block = Vec::from_iter(link.chain(text)).join("\n\n");
            let earlier = files.insert(image(&stem), plot.map(|plot| plot.svg()));
            ensure!(earlier.is_none(), "it is used twice");
            Ok(block)
        });
        files.insert(page.clone(), Some(filled.context(page)?));
    }
    let unplaced = Vec::from_iter(unplaced).join(", ");
    ensure!(unplaced.is_empty(), "no page has markers for: {unplaced}");
    Ok(files)
}
