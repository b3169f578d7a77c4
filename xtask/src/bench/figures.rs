//! The figures that the measured programs print.

use std::collections::BTreeMap;

use crate::error::Result;

/// The `name=value` pairs on one line of output.
#[derive(Clone, Debug)]
pub(super) struct Figures(BTreeMap<String, String>);

impl Figures {
    /// The first of two equal names counts.
    fn parse(line: &str) -> Self {
        let mut figures = BTreeMap::new();
        for (name, value) in line.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            figures.entry(name.to_owned()).or_insert(value.to_owned());
        }
        Self(figures)
    }

    pub(super) fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.parse().ok()
    }

    fn includes(&self, expected: &Self) -> bool {
        expected.0.iter().all(|(name, value)| self.0.get(name) == Some(value))
    }
}

/// The figures of several runs of one program.
#[derive(Clone, Debug, Default)]
pub(super) struct Runs {
    pub(super) each: Vec<Figures>,
}

impl Runs {
    /// Each line that has figures is a run, unless it is a warm-up.
    pub(super) fn parse(output: &str) -> Self {
        let lines =
            output.lines().filter(|line| line.contains('=') && !line.starts_with("warm-up"));
        Self { each: lines.map(Figures::parse).collect() }
    }

    pub(super) fn append(&mut self, more: Self) {
        self.each.extend(more.each);
    }

    pub(super) fn median(&self, name: &str) -> Result<f64> {
        let values = self.each.iter().filter_map(|run| run.number(name)).collect();
        Ok(median(values).ok_or_else(|| format!("no {name} in {self:?}"))?)
    }

    /// Fails unless every run has all the figures of `answer`.
    pub(super) fn check(&self, answer: &str) -> Result {
        let expected =
            Self::parse(answer).each.pop().ok_or("there is no answer to check against")?;
        for run in &self.each {
            if !run.includes(&expected) {
                return Err(format!("a wrong answer: {:?}, not {answer}", run.0).into());
            }
        }
        Ok(())
    }

    /// The first run's digest, for others to be checked against.
    pub(super) fn digest(&self) -> String {
        let mut digest = String::new();
        for name in ["rows", "sum", "sumsq"] {
            if let Some(first) = self.each.first()
                && let Some(value) = first.0.get(name)
            {
                digest += &format!("{name}={value} ");
            }
        }
        digest
    }

    /// The median rate of runs over so many items, in millions a second.
    pub(super) fn rate(&self, items: f64) -> Result<f64> {
        Ok(items / 1e6 / self.median("secs")?)
    }
}

pub(super) fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
