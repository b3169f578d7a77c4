//! Counts events by key, in windows of the time that they happened.

use microbeat::{prelude::*, rfc3339};
use microbeat_examples::{Place, duration, run};
use serde::Deserialize;

const SAMPLES: &[&str] = &[
    "{\"time\":\"2024-05-01T10:00:05Z\",\"key\":\"a\"}\n{\"time\":\"2024-05-01 12:01:02.5+02:00\",\"key\":\"b\"}\n",
    "{\"time\":\"2024-05-01T10:00:58Z\",\"key\":\"a\"}\n{\"time\":\"2024-05-01T10:01:30Z\",\"key\":\"b\"}\n",
    "{\"time\":\"2024-05-01T10:02:15Z\",\"key\":\"a\"}\n",
];

/// For JSON Lines with `time` (RFC 3339) and `key`, shows each closed window's start, key and count
#[derive(clap::Args)]
struct Args {
    /// A directory, a glob pattern or kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
    /// The length of the windows
    #[arg(long, value_name = "D", default_value = "1m", value_parser = duration)]
    window: Duration,
    /// How far behind the latest event of its file or partition another may arrive
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    lateness: Duration,
}

#[derive(Clone, Debug, Deserialize)]
struct KeyedEvent {
    #[serde(with = "rfc3339")]
    time: Time,
    key: Text,
}

fn main() -> std::process::ExitCode {
    run("event_counts", |ssc, args: Args| {
        let counts = ssc
            .json_or(args.dir, SAMPLES)?
            .event_time(|event: &KeyedEvent| event.time, args.lateness)
            .map(|event| (event.key, ()))
            .count_by_key(EventWindows::tumbling(args.window))
            .map(|(window, key, count)| (window.start.rfc3339().to_string(), key, count));
        ssc.show(&counts);
        Ok(())
    })
}
