//! Times every operator, source and sink beside a plain loop on one thread. An argument picks the
//! tables whose titles contain it.

#![allow(
    clippy::redundant_iter_cloned,
    clippy::iter_overeager_cloned,
    reason = "a loop owns its records, as an operator does"
)]

mod io;
mod rig;
mod rows;

use std::sync::Arc;

use microbeat::prelude::*;
use serde::{Deserialize, Serialize};

use rig::{Input, Row};

const MILLION: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Account {
    region: u16,
    number: u64,
}

/// A batch of `records` pairs over about `keys` keys, in no order, on one worker.
fn pairs<K>(records: usize, keys: usize, key: impl Fn(u64) -> K) -> Input<(K, u64)> {
    let scrambled =
        |n: usize| std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), n);
    let records: Vec<_> =
        (0..records).map(|n| (key(scrambled(n) % keys as u64), scrambled(n) >> 44)).collect();
    Input {
        batches: (4 * MILLION / records.len()).clamp(2, 5000),
        records: Arc::new(records),
        workers: 1,
    }
}

fn text(n: u64) -> Text {
    format!("user-{n}").into()
}

fn every_operator<K: rows::BenchKey>(key: fn(u64) -> K) -> Vec<Row> {
    let input = pairs(MILLION, 10_000, key);
    rows::keyed(&input).into_iter().chain(rows::others(&input)).collect()
}

fn main() {
    type Table<'a> = (&'a str, bool, &'a dyn Fn() -> Vec<Row>);
    let on = |workers| rows::keyed(&Input { workers, ..pairs(MILLION, 10_000, text) });
    // Unless a title says otherwise: `Text` keys, 10,000 of them, batches of a million, one worker.
    let tables: [Table<'_>; 16] = [
        ("Text", true, &|| every_operator(text)),
        ("String", true, &|| every_operator(|n| format!("user-{n}"))),
        ("integer", true, &|| every_operator(|n| n)),
        ("struct", true, &|| {
            every_operator(|number| Account { region: number as u16 % 50, number })
        }),
        ("input and output", true, &|| io::rows(&pairs(MILLION, 10_000, text)).unwrap()),
        ("one hot key", true, &|| rows::keyed(&pairs(MILLION, 1, text))),
        ("100 keys", true, &|| rows::keyed(&pairs(MILLION, 100, text))),
        ("1 M keys", true, &|| rows::keyed(&pairs(MILLION, MILLION, text))),
        ("10 M keys, batches of 10 M", true, &|| {
            rows::keyed(&pairs(10 * MILLION, 10 * MILLION, text))
        }),
        ("batches of 10 M", true, &|| rows::keyed(&pairs(10 * MILLION, 10_000, text))),
        ("long words", true, &|| {
            rows::keyed(&pairs(MILLION, 10_000, |n| {
                Text::from(format!("/catalogue/garden/furniture/{n}"))
            }))
        }),
        ("non-Latin", true, &|| {
            rows::keyed(&pairs(MILLION, 10_000, |n| Text::from(format!("用户{n}"))))
        }),
        ("2 workers", false, &|| on(2)),
        ("8 workers", false, &|| on(8)),
        ("batches of 10,000", false, &|| rows::keyed(&pairs(10_000, 1000, text))),
        ("batches of 10", false, &|| vec![rows::reduce(&pairs(10, 10, text))]),
    ];
    let (wanted, mut large) = (std::env::args().nth(1).unwrap_or_default(), Vec::new());
    for (title, is_large, table) in tables.into_iter().filter(|(title, ..)| title.contains(&wanted))
    {
        for Row { name, ours, by_hand } in table() {
            println!(
                "| `{name}`, {title}, ns a record | {ours:.1} | A plain loop | {by_hand:.1} | {:.0}% of its speed | | |",
                100.0 * by_hand / ours
            );
            large.extend(is_large.then_some(100.0 * by_hand / ours));
        }
    }
    large.sort_by(f64::total_cmp);
    if let Some(median) = large.get(large.len() / 2) {
        println!(
            "| The median of the {} rows on large batches and one worker | | | | {median:.0}% | ≥ 60% | {} |",
            large.len(),
            if *median >= 60.0 { "met" } else { "**missed**" }
        );
    }
}
