//! The `[[source]]` tables.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::num::NonZeroU32;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use sigverify_pipeline::{SourceRules, Treatment};

use super::{PublicKey, RateLimit, count};

const MAX_WEIGHT: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceRule {
    range: Option<String>,
    identity: Option<String>,
    #[serde(default, deserialize_with = "count::deserialize")]
    weight: Option<u32>,
    rate: Option<RateLimit>,
    #[serde(default)]
    refuse: bool,
}

/// The rules by kind. Weights and rates are separate maps, so that a narrow rule for one
/// does not hide a wide rule for the other.
#[derive(Default)]
struct Maps {
    ranges: HashSet<IpNet>,
    treatments: Vec<(IpNet, Treatment)>,
    range_rates: Vec<(IpNet, Option<NonZeroU32>)>,
    identity_rates: HashMap<[u8; 32], Option<NonZeroU32>>,
}

impl SourceRule {
    pub(crate) fn compile(rules: &[Self]) -> anyhow::Result<SourceRules> {
        let mut maps = Maps::default();
        for rule in rules {
            let name = rule.range.as_ref().or(rule.identity.as_ref());
            let name = name.context("a [[source]] table needs a `range` or an `identity`")?;
            rule.add_to(&mut maps)
                .with_context(|| format!("[[source]] {name:?}"))?;
        }
        Ok(SourceRules::from_iter(maps.treatments)
            .with_range_rates(maps.range_rates)
            .with_identity_rates(maps.identity_rates))
    }

    fn add_to(&self, maps: &mut Maps) -> anyhow::Result<()> {
        let treatment = self.treatment()?;
        let is_first = match (&self.range, &self.identity, treatment, self.rate) {
            (Some(range), None, ..) => {
                let range = parse_range(range)?;
                maps.treatments
                    .extend(treatment.map(|treatment| (range, treatment)));
                maps.range_rates
                    .extend(self.rate.map(|rate| (range, rate.0)));
                maps.ranges.insert(range)
            }
            (None, Some(identity), None, Some(rate)) => {
                let PublicKey(key) = identity.parse().map_err(anyhow::Error::msg)?;
                maps.identity_rates.insert(key, rate.0).is_none()
            }
            (None, ..) => bail!(
                "an identity takes only a rate; its share comes from its stake, which stakes.overrides can set"
            ),
            _ => bail!("give it a `range` or an `identity`, not both"),
        };
        ensure!(is_first, "it has two rules; keep one");
        Ok(())
    }

    fn treatment(&self) -> anyhow::Result<Option<Treatment>> {
        match (self.weight, self.rate, self.refuse) {
            (None, None, true) => Ok(Some(Treatment::Refuse)),
            (None, Some(_), false) => Ok(None),
            (Some(weight @ 1..=MAX_WEIGHT), _, false) => Ok(Some(Treatment::Weight(weight))),
            (Some(_), _, false) => bail!("weight must be from 1 to {MAX_WEIGHT}"),
            _ => bail!("give it a weight, a rate or both, or else `refuse = true`"),
        }
    }
}

pub(crate) fn parse_range(text: &str) -> anyhow::Result<IpNet> {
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
