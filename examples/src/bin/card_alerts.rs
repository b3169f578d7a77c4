//! Finds a pattern in each card's payments, in the order that they happened.

use microbeat::{prelude::*, rfc3339};
use microbeat_examples::{Place, duration, run};
use serde::Deserialize;

const FAILURES: usize = 3;
const WITHIN: Duration = Duration::from_secs(5 * 60);

const SAMPLES: &[&str] = &[
    "{\"time\":\"2024-05-01T10:00:00Z\",\"card\":\"c1\",\"ok\":false}\n\
     {\"time\":\"2024-05-01T10:00:30Z\",\"card\":\"c1\",\"ok\":false}\n",
    "{\"time\":\"2024-05-01T10:01:05Z\",\"card\":\"c1\",\"ok\":true}\n",
    "{\"time\":\"2024-05-01T10:01:00Z\",\"card\":\"c1\",\"ok\":false}\n\
     {\"time\":\"2024-05-01T10:02:00Z\",\"card\":\"c2\",\"ok\":true}\n",
];

/// Shows the card and the time of each success that follows three failures within five minutes
#[derive(clap::Args)]
struct Args {
    /// JSON Lines with `time`, `card` and `ok`: a directory, a glob pattern or
    /// kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
    /// How far behind the latest record of its file or partition another may arrive
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    lateness: Duration,
}

#[derive(Clone, Debug, Deserialize)]
struct Attempt {
    #[serde(with = "rfc3339")]
    time: Time,
    card: Text,
    ok: bool,
}

fn main() -> std::process::ExitCode {
    run("card_alerts", |ssc, args: Args| {
        let alerts = ssc
            .json_or(args.dir, SAMPLES)?
            .event_time(|attempt: &Attempt| attempt.time, args.lateness)
            .map(|attempt| (attempt.card, attempt.ok))
            .process(|card, call, failures: &mut State<Vec<Time>>, context| {
                let now = context.time();
                let mut recent = failures.remove().unwrap_or_default();
                match call {
                    Call::Record(true) if recent.len() == FAILURES => {
                        context.emit((card.clone(), now.rfc3339().to_string()));
                    }
                    Call::Record(true) => {}
                    Call::Record(false) => {
                        if recent.len() == FAILURES {
                            recent.remove(0);
                        }
                        recent.push(now);
                        failures.update(recent);
                        context.set_timer(now + WITHIN);
                    }
                    // A failure is forgotten after five minutes, and a card with its last failure.
                    Call::Timer(_) | Call::BatchTimer(_) => {
                        recent.retain(|&failure| failure + WITHIN > now);
                        if !recent.is_empty() {
                            failures.update(recent);
                        }
                    }
                }
            });
        ssc.show(&alerts);
        Ok(())
    })
}
