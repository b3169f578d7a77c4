//! Counts events by key, in windows of the time that they happened.

use chrono::{DateTime, SecondsFormat};
use microbeat::prelude::*;
use microbeat_examples::{duration, run};
use serde::{Deserialize, Deserializer, de::Error};

const SAMPLES: &[&str] = &[
    "{\"time\":\"2024-05-01T10:00:05Z\",\"key\":\"a\"}\n{\"time\":\"2024-05-01 12:01:02.5+02:00\",\"key\":\"b\"}\n",
    "{\"time\":\"2024-05-01T10:00:58Z\",\"key\":\"a\"}\n{\"time\":\"2024-05-01T10:01:30Z\",\"key\":\"b\"}\n",
    "{\"time\":\"2024-05-01T10:02:15Z\",\"key\":\"a\"}\n",
];

/// For JSON Lines with `time` (RFC 3339) and `key`, shows each closed window's start, key and count
#[derive(clap::Args)]
struct Args {
    /// A directory or a glob pattern [default: built-in samples]
    dir: Option<std::path::PathBuf>,
    /// The length of the windows
    #[arg(long, value_name = "D", default_value = "1m", value_parser = duration)]
    window: Duration,
    /// How far behind the latest event another may arrive
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    lateness: Duration,
}

#[derive(Clone, Debug, Deserialize)]
struct KeyedEvent {
    #[serde(deserialize_with = "rfc_3339")]
    time: Time,
    key: Text,
}

fn rfc_3339<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    let text = Text::deserialize(deserializer)?;
    let time = DateTime::parse_from_rfc3339(&text).map_err(|error| {
        D::Error::custom(format_args!("{text:?} is not an RFC 3339 time ({error})"))
    })?;
    Ok(Time::from_micros(time.timestamp_micros()))
}

fn utc(time: Time) -> String {
    match DateTime::from_timestamp_micros(time.as_micros()) {
        Some(date_time) => date_time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        None => time.to_string(),
    }
}

fn main() -> std::process::ExitCode {
    run("event_counts", |ssc, args: Args| {
        let counts = ssc
            .input(Files::new(ssc.dir_or(args.dir, SAMPLES)?, Format::json()))
            .event_time(|event: &KeyedEvent| event.time, args.lateness)
            .map(|event| (event.key, ()))
            .count_by_key(EventWindows::tumbling(args.window))
            .map(|(window, key, count)| (utc(window.start), key, count));
        ssc.show(&counts);
        Ok(())
    })
}
