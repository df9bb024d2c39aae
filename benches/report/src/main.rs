//! Writes the docs' tables and plots from `benches/results.json`, and prints the scorecard.

mod draw;
mod markdown;
mod numbers;
mod results;
mod scorecard;
mod sections;
mod trend;

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use results::Results;
use sections::{SECTIONS, Section};

const RESULTS: &str = "benches/results.json";
const PAGES: [&str; 2] = ["README.md", "docs/reference/performance.md"];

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
    let mut files = generate(root, &results)?;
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
        bail!("out of step with {RESULTS}: {stale}; run benches/report/write");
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

fn generate(root: &Path, results: &Results) -> Result<Files> {
    let (mut files, mut blocks) = (Files::new(), BTreeMap::new());
    for (name, section) in SECTIONS {
        let Section { plot, text } = section(results)
            .unwrap_or_else(|| Section::text("*The recorded run did not measure this.*"));
        let link = (plot.iter()).map(|plot| format!("![{}](../images/{name}.svg)", plot.title));
        blocks.insert(name, Vec::from_iter(link.chain(text)).join("\n\n"));
        files.insert(image(name), plot.map(|plot| plot.svg()));
    }
    for page in PAGES {
        let filled = markdown::fill(&read(root, page)?, |name| blocks.remove(name));
        files.insert(page.to_owned(), Some(filled.context(page)?));
    }
    let unplaced = Vec::from_iter(blocks.into_keys()).join(", ");
    ensure!(unplaced.is_empty(), "no page has markers for: {unplaced}");
    Ok(files)
}
