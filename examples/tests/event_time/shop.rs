//! Seeded input for `unpaid_orders` and `card_alerts`, and their answers by a plain calculation.
//!
//! The Kafka tests use this file too.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

pub(crate) const ORDER_FLAGS: &str = "--within 60s --window 5m --lateness 20s";
pub(crate) const CARD_FLAGS: &str = "--lateness 20s";
const WITHIN: u64 = 60;
const WINDOW: u64 = 300;
const LATENESS: u64 = 20;
const START: u64 = 1_714_557_600;

/// A line of JSON, and its time in seconds.
pub(crate) struct Line {
    second: u64,
    json: String,
}

impl Line {
    fn new(second: u64, fields: &str) -> Self {
        Self { second, json: format!(r#"{{"time":"{}",{fields}}}"#, utc(second)) }
    }
}

fn utc(second: u64) -> String {
    humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(second)).to_string()
}

/// Deals lines to partitions of unequal sizes, each as disordered as `--lateness` allows.
pub(crate) fn partitioned(lines: &[Line], count: usize) -> Vec<Vec<&str>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_cached_key(|line| line.second + random.u64(..=LATENESS));
    let mut partitions = vec![Vec::new(); count];
    for line in lines {
        partitions[random.usize(..count).min(random.usize(..count))].push(line.json.as_str());
    }
    partitions
}

pub(crate) struct Orders {
    pub(crate) orders: Vec<Line>,
    pub(crate) payments: Vec<Line>,
    /// The lines of output, sorted.
    pub(crate) expected: Vec<String>,
}

/// An order a second, each with up to two payments, many of them at the ends of `--within`.
pub(crate) fn orders(count: u64) -> Orders {
    #[derive(Default)]
    struct Counts {
        paid: u64,
        unpaid: u64,
    }
    let mut random = fastrand::Rng::with_seed(2);
    let mut orders = Vec::new();
    let mut payments = Vec::new();
    let mut windows = BTreeMap::<_, Counts>::new();
    for order in 0..count {
        let placed = START + order;
        let country = ["DE", "FR", "JP"][random.usize(..3)];
        orders.push(Line::new(placed, &format!(r#""order":{order},"country":"{country}""#)));
        let mut is_paid = false;
        for _ in 0..random.usize(..=2) {
            let times = [placed - 1, placed, placed + 7, placed + WITHIN, placed + WITHIN + 1];
            let paid = times[random.usize(..times.len())];
            payments.push(Line::new(paid, &format!(r#""order":{order}"#)));
            is_paid |= (placed..=placed + WITHIN).contains(&paid);
        }
        let counts = windows.entry((placed - placed % WINDOW, country)).or_default();
        if is_paid {
            counts.paid += 1;
        } else {
            counts.unpaid += 1;
        }
    }
    let mut expected = Vec::new();
    for ((start, country), Counts { paid, unpaid }) in windows {
        expected.push(format!("{}\t{country}\t{paid}\t{unpaid}", utc(start)));
    }
    Orders { orders, payments, expected }
}

pub(crate) struct Cards {
    pub(crate) attempts: Vec<Line>,
    /// The lines of output, sorted.
    pub(crate) expected: Vec<String>,
}

/// Three gaps between a card's attempts often add up to five minutes, or to one second more.
pub(crate) fn cards(count: usize) -> Cards {
    struct Attempt {
        second: u64,
        ok: bool,
    }
    let mut random = fastrand::Rng::with_seed(3);
    let mut attempts = Vec::new();
    let mut expected = Vec::new();
    for card in 0..count {
        let mut history = Vec::new();
        let mut second = START;
        for _ in 0..100 {
            second += [1, 100, 100, 101, 199][random.usize(..5)];
            let ok = random.usize(..4) == 0;
            attempts.push(Line::new(second, &format!(r#""card":"c{card}","ok":{ok}"#)));
            history.push(Attempt { second, ok });
        }
        for [first, second, third, last] in history.array_windows() {
            if last.ok && !first.ok && !second.ok && !third.ok && last.second - first.second <= 300
            {
                expected.push(format!("c{card}\t{}", utc(last.second)));
            }
        }
    }
    expected.sort();
    Cards { attempts, expected }
}
