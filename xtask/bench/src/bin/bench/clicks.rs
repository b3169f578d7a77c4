//! The records of the Kafka-to-Kafka job. The peers have the same in `peers/clicks/Clicks.java`.

use std::hash::{DefaultHasher, Hash, Hasher};

use microbeat::prelude::*;
use serde::{Deserialize, Serialize};

const USERS: u64 = 100_000;
const KINDS: [&str; 8] = ["view", "view", "view", "click", "click", "search", "cart", "purchase"];
const COUNTRIES: [&str; 8] = ["US", "DE", "FR", "BR", "IN", "JP", "GB", "NG"];
const SECTIONS: [&str; 4] = ["books", "küche", "garden", "玩具"];
const STATUSES: [u16; 10] = [200, 200, 200, 200, 200, 200, 200, 301, 404, 503];
const AGENTS: [&str; 3] = [
    "Mozilla/5.0 (X11; Linux x86_64) Chrome/156.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 19_1) Mobile/15E148",
    "okhttp/5.1 \"shop\"",
];

/// An input record: one request to a shop.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Click {
    time: Text,
    id: Text,
    pub(crate) user: u64,
    kind: Text,
    country: Text,
    url: Text,
    agent: Text,
    status: u16,
    cents: u64,
    referrer: Option<Text>,
}

/// An output record.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Charge {
    time: Text,
    id: Text,
    user: u64,
    kind: Text,
    section: Text,
    cents: u64,
    /// The user's cents so far, with this record's.
    total: u64,
}

impl Click {
    /// The click at this place in the topic, which is the same in every run.
    pub(crate) fn generate(number: u64) -> Self {
        let random = |field: &str| hash((number, field));
        let section = pick(&SECTIONS, random("section"));
        let url =
            format!("/shop/{section}/{}?page={}", random("item") % 90_000, random("page") % 9);
        let mut referrer = None;
        if random("has referrer") % 3 == 0 {
            referrer = Some(format!("https://search.example/?q={}", random("query") % 5000).into());
        }
        Self {
            time: timestamp(number * 5).into(),
            id: format!("{:016x}{:016x}", random("id"), random("more id")).into(),
            user: random("user") % USERS,
            kind: pick(&KINDS, random("kind")).into(),
            country: pick(&COUNTRIES, random("country")).into(),
            url: url.into(),
            agent: pick(&AGENTS, random("agent")).into(),
            status: pick(&STATUSES, random("status")),
            cents: random("cents") % 20_000,
            referrer,
        }
    }

    /// The output for this click, still without its total.
    pub(crate) fn into_charge(self) -> Charge {
        // The section is `books` in `/shop/books/17`.
        let section = self.url.as_str().split('/').nth(2).unwrap_or_default().into();
        // A request that failed is not charged.
        let cents = if self.status < 500 { self.cents } else { 0 };
        let Self { time, id, user, kind, .. } = self;
        Charge { time, id, user, kind, section, cents, total: 0 }
    }
}

impl Charge {
    /// Adds this charge to its user's running total, and notes the result.
    pub(crate) fn add_to(&mut self, total: &mut u64) {
        *total += self.cents;
        self.total = *total;
    }
}

/// A hash that is the same in every run of one build.
pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn pick<T: Copy>(choices: &[T], random: u64) -> T {
    choices[random as usize % choices.len()]
}

fn timestamp(millis: u64) -> String {
    let hour = millis / 3_600_000 % 24;
    let minute = millis / 60_000 % 60;
    let second = millis / 1000 % 60;
    format!("2026-03-01T{hour:02}:{minute:02}:{second:02}.{:03}Z", millis % 1000)
}
