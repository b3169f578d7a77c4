//! Nexmark's queries 5, 8 and 11. Each line is an event: its kind, its time and two ids.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use ::nexmark::config::NexmarkConfig;
use ::nexmark::event::Event as Generated;
use microbeat::prelude::*;
use serde::{Deserialize, Serialize};

use crate::jobs::SECOND;

/// Keeps the digest's sums within what the JVM's signed integers hold.
const MODULUS: u64 = 1_000_003;

/// The places of a bid's ids.
const AUCTION: usize = 0;
const BIDDER: usize = 1;

/// The flags of what a person did in a window.
const JOINED: u8 = 1;
const OPENED_AUCTION: u8 = 2;

#[derive(Clone, Copy, Debug)]
struct AuctionEvent {
    kind: u8,
    millis: u64,
    /// A person, an auction and its seller, or a bid's auction and bidder.
    ids: [u64; 2],
}

/// Writes 16 batches of two parts, which take turns at the events.
pub(crate) fn generate(dir: &Path, events: usize) -> Result<String, BoxError> {
    let mut generator = ::nexmark::EventGenerator::new(NexmarkConfig {
        base_time: 1_600_000_000_000,
        ..NexmarkConfig::default()
    });
    for batch in 0..16 {
        let part = |index: usize| {
            File::create(dir.join(format!("p{:03}", 2 * batch + index))).map(BufWriter::new)
        };
        let mut parts = [part(0)?, part(1)?];
        for (index, event) in generator.by_ref().take(events / 16).enumerate() {
            let (kind, first_id, second_id) = match &event {
                Generated::Person(person) => ('P', person.id, 0),
                Generated::Auction(auction) => ('A', auction.id, auction.seller),
                Generated::Bid(bid) => ('B', bid.auction, bid.bidder),
            };
            writeln!(parts[index % 2], "{kind},{},{first_id},{second_id}", event.timestamp())?;
        }
        for part in &mut parts {
            part.flush()?;
        }
    }
    Ok(String::new())
}

/// As in Flink's program, every time is read, and only the ids of the kinds that the query uses.
#[inline]
fn parse(line: &str, uses_bids: bool) -> Result<Option<AuctionEvent>, BoxError> {
    let [kind, b',', rest @ ..] = line.as_bytes() else { return Err("no event".into()) };
    let mut bytes = rest.iter();
    let mut number = || {
        let digits = bytes.by_ref().take_while(|&&byte| byte != b',');
        digits.fold(0, |number, byte| 10 * number + u64::from(byte & 15))
    };
    let millis = number();
    let ids = if (*kind == b'B') == uses_bids { [number(), number()] } else { [0; 2] };
    Ok(Some(AuctionEvent { kind: *kind, millis, ids }))
}

/// Each result is summed up in one number for the digest.
pub(crate) fn query(
    number: &str,
    ssc: &StreamingContext,
    inbox: &Path,
) -> Result<DStream<((), u64)>, BoxError> {
    let uses_bids = number != "8";
    let events = ssc
        .input(Files::new(inbox, Format::lines(move |line| parse(line, uses_bids))))
        .event_time(|event| Time::from_millis(event.millis as i64), 4 * SECOND)
        .max_ahead(Duration::MAX);
    let bids_by = |id: usize| {
        events.filter_map(move |event| (event.kind == b'B').then_some((event.ids[id], ())))
    };
    let results = match number {
        // The auctions with the most bids in each sliding window.
        "5" => bids_by(AUCTION)
            .count_by_key(EventWindows::sliding(10 * SECOND, 2 * SECOND))
            .map(|(window, auction, bids)| (window.end, (bids, auction)))
            .combine_by_key(Hottest::new, Hottest::add, Hottest::merge)
            .flat_map(|(end, Hottest { bids, auctions })| {
                auctions.into_iter().map(move |auction| end.as_millis() as u64 + auction + bids)
            }),
        // The people who joined and opened an auction in the same window.
        "8" => events
            .filter_map(|event| match event.kind {
                b'P' => Some((event.ids[0], JOINED)),
                b'A' => Some((event.ids[1], OPENED_AUCTION)),
                _ => None,
            })
            .reduce_by_key(EventWindows::tumbling(10 * SECOND), |a, b| a | b)
            .filter_map(|(window, person, seen)| {
                (seen == JOINED | OPENED_AUCTION).then_some(window.end.as_millis() as u64 + person)
            }),
        // The bids in each bidder's sessions.
        "11" => bids_by(BIDDER).count_by_key(EventWindows::sessions(10 * SECOND)).map(
            |(session, bidder, bids)| {
                (session.start.as_millis() + session.end.as_millis()) as u64 + bidder + bids
            },
        ),
        _ => return Err("the queries are 5, 8 and 11".into()),
    };
    Ok(results.map(|result| ((), result % MODULUS)))
}

/// The auctions that share the highest number of bids.
#[derive(Clone, Serialize, Deserialize)]
struct Hottest {
    bids: u64,
    auctions: Vec<u64>,
}

impl Hottest {
    fn new((bids, auction): (u64, u64)) -> Self {
        Self { bids, auctions: vec![auction] }
    }

    fn add(self, (bids, auction): (u64, u64)) -> Self {
        // Most auctions lose, and those need no allocation.
        if bids < self.bids { self } else { self.merge(Self::new((bids, auction))) }
    }

    fn merge(mut self, other: Self) -> Self {
        if self.bids == other.bids {
            self.auctions.extend(&other.auctions);
        }
        if self.bids >= other.bids { self } else { other }
    }
}
