//! The `[[source]]` tables.

use std::net::IpAddr;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use sigverify_pipeline::{SourceRules, Treatment};

const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SourceRule {
    range: String,
    weight: Option<u32>,
    #[serde(default)]
    refuse: bool,
}

impl SourceRule {
    pub fn compile(rules: &[Self]) -> anyhow::Result<SourceRules> {
        let mut seen = std::collections::HashSet::new();
        let mut compile = |rule: &Self| {
            let range = parse_range(&rule.range)?;
            ensure!(seen.insert(range), "it has two rules; keep one");
            Ok((range, rule.treatment()?))
        };
        let named = |rule| compile(rule).with_context(|| format!("[[source]] {:?}", rule.range));
        rules.iter().map(named).collect()
    }

    fn treatment(&self) -> anyhow::Result<Treatment> {
        match (self.weight, self.refuse) {
            (None, true) => Ok(Treatment::Refuse),
            (Some(weight @ 1..=MAX_WEIGHT), false) => Ok(Treatment::Weight(weight)),
            (Some(_), false) => bail!("weight must be from 1 to {MAX_WEIGHT}"),
            _ => bail!("give it either a weight or `refuse = true`"),
        }
    }
}

pub fn parse_range(text: &str) -> anyhow::Result<IpNet> {
    let single = text.parse::<IpAddr>().map(IpNet::from);
    let Ok(range) = single.or_else(|_| text.parse()) else {
        bail!("not an address, or a range like \"192.0.2.0/24\"");
    };
    ensure!(
        range == range.trunc(),
        "bits are set beyond the prefix; write \"{}\" or \"{}\"",
        range.trunc(),
        range.addr()
    );
    ensure!(
        range.addr() == range.addr().to_canonical(),
        "IPv4 senders are matched by their IPv4 address, here {}",
        range.addr().to_canonical()
    );
    Ok(range)
}
