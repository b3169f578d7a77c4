//! What the programs print, and how it is reported.

use std::collections::BTreeMap;

use crate::error::Result;

/// The `name=value` pairs of each of several runs.
#[derive(Clone, Debug, Default)]
pub(super) struct Runs(pub(super) Vec<BTreeMap<String, String>>);

impl Runs {
    /// A run for each line that has figures, but for warm-ups. The first of two equal names counts.
    pub(super) fn parse(output: &str) -> Self {
        let run = |line: &str| {
            line.split_whitespace()
                .rev()
                .filter_map(|pair| pair.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect()
        };
        Self(
            output
                .lines()
                .filter(|line| line.contains('=') && !line.starts_with("warm-up"))
                .map(run)
                .collect(),
        )
    }

    pub(super) fn median(&self, name: &str) -> Result<f64> {
        let mut values: Vec<f64> =
            self.0.iter().filter_map(|run| run.get(name)?.parse().ok()).collect();
        values.sort_by(f64::total_cmp);
        Ok(*values.get(values.len() / 2).ok_or_else(|| format!("no {name} in {self:?}"))?)
    }

    /// Fails unless every run has all the figures of `answer`.
    pub(super) fn checked(self, answer: &str) -> Result<Self> {
        let expected = Self::parse(answer).0.pop().ok_or("there is no answer to check against")?;
        match self
            .0
            .iter()
            .find(|run| expected.iter().any(|(name, value)| run.get(name) != Some(value)))
        {
            Some(run) => Err(format!("a wrong answer: {run:?}, not {answer}").into()),
            None => Ok(self),
        }
    }

    /// The first run's digest, for others to be checked against.
    pub(super) fn digest(&self) -> String {
        ["rows", "sum", "sumsq"]
            .iter()
            .filter_map(|name| Some(format!("{name}={} ", self.0.first()?.get(*name)?)))
            .collect()
    }

    /// In millions a second.
    pub(super) fn rate(&self, items: f64) -> Result<f64> {
        Ok(items / 1e6 / self.median("secs")?)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

fn short(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().max(0.001).log10().floor()).max(0.0) as usize)
}

fn verdict(result: f64, target: Target) -> String {
    let (text, is_met) = match target {
        Target::AtLeast(least) => (format!("≥ {least}"), result >= least),
        Target::AtMost(most) => (format!("≤ {most}"), result <= most),
        Target::None => return "|".into(),
    };
    format!("{text} | {}", if is_met { "met" } else { "**missed**" })
}

/// Reports `ours / theirs`.
pub(super) fn ratio(work: &str, ours: f64, peer: &str, theirs: f64, target: Target) {
    println!(
        "| {work} | {} | {peer} | {} | {}× | {} |",
        short(ours),
        short(theirs),
        short(ours / theirs),
        verdict(ours / theirs, target)
    );
}

/// Reports `theirs / ours`, for figures of which less is better.
pub(super) fn fraction(work: &str, ours: f64, peer: &str, theirs: f64, least: f64) {
    println!(
        "| {work} | {} | {peer} | {} | {}× less | {} |",
        short(ours),
        short(theirs),
        short(theirs / ours),
        verdict(theirs / ours, Target::AtLeast(least))
    );
}

pub(super) fn alone(work: &str, ours: f64, target: Target) {
    println!("| {work} | {} | | | | {} |", short(ours), verdict(ours, target));
}
