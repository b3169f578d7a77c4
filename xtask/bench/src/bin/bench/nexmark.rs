//! Nexmark's queries 5, 8 and 11. Each line is an event: its kind, its time and two ids.

use std::io::Write;
use std::path::Path;

use ::nexmark::config::NexmarkConfig;
use ::nexmark::event::Event as Generated;
use microbeat::prelude::*;

use crate::SECOND;

/// Keeps the digest's sums within what the JVM's signed integers hold.
const MODULUS: u64 = 1_000_003;

#[derive(Clone, Copy, Debug)]
struct Happening {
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
        let part = |n: usize| {
            std::fs::File::create(dir.join(format!("p{:03}", 2 * batch + n)))
                .map(std::io::BufWriter::new)
        };
        let mut parts = [part(0)?, part(1)?];
        for (n, event) in generator.by_ref().take(events / 16).enumerate() {
            let (kind, a, b) = match &event {
                Generated::Person(person) => ('P', person.id, 0),
                Generated::Auction(auction) => ('A', auction.id, auction.seller),
                Generated::Bid(bid) => ('B', bid.auction, bid.bidder),
            };
            writeln!(parts[n % 2], "{kind},{},{a},{b}", event.timestamp())?;
        }
        parts.iter_mut().try_for_each(Write::flush)?;
    }
    Ok(String::new())
}

/// As in Flink's program, every time is read, and only the ids of the kinds that the query uses.
#[inline]
fn parse(line: &str, uses_bids: bool) -> Result<Option<Happening>, BoxError> {
    let [kind, b',', rest @ ..] = line.as_bytes() else { return Err("no event".into()) };
    let mut bytes = rest.iter();
    let mut number = || {
        let digits = bytes.by_ref().take_while(|&&byte| byte != b',');
        digits.fold(0, |number, byte| 10 * number + u64::from(byte & 15))
    };
    let millis = number();
    let ids = if (*kind == b'B') == uses_bids { [number(), number()] } else { [0; 2] };
    Ok(Some(Happening { kind: *kind, millis, ids }))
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
        "5" => bids_by(0)
            .count_by_key(EventWindows::sliding(10 * SECOND, 2 * SECOND))
            .map(|(window, auction, bids)| (window.end, (bids, auction)))
            .combine_by_key(
                |(bids, auction)| (bids, vec![auction]),
                |most, (bids, auction)| {
                    if bids < most.0 { most } else { hotter(most, (bids, vec![auction])) }
                },
                hotter,
            )
            .flat_map(|(end, (bids, auctions))| {
                auctions.into_iter().map(move |auction| end.as_millis() as u64 + auction + bids)
            }),
        // The people who joined and opened an auction in the same window.
        "8" => events
            .filter_map(|event| match event.kind {
                b'P' => Some((event.ids[0], 1_u8)),
                b'A' => Some((event.ids[1], 2)),
                _ => None,
            })
            .reduce_by_key(EventWindows::tumbling(10 * SECOND), |a, b| a | b)
            .filter_map(|(window, person, seen)| {
                (seen == 3).then_some(window.end.as_millis() as u64 + person)
            }),
        // The bids in each bidder's sessions.
        "11" => bids_by(1).count_by_key(EventWindows::sessions(10 * SECOND)).map(
            |(session, bidder, bids)| {
                (session.start.as_millis() + session.end.as_millis()) as u64 + bidder + bids
            },
        ),
        _ => return Err("the queries are 5, 8 and 11".into()),
    };
    Ok(results.map(|result| ((), result % MODULUS)))
}

fn hotter(mut a: (u64, Vec<u64>), b: (u64, Vec<u64>)) -> (u64, Vec<u64>) {
    if a.0 == b.0 {
        a.1.extend(&b.1);
    }
    if a.0 >= b.0 { a } else { b }
}
