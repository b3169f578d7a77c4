//! Keeps a running total for each word in a Kafka topic.

use microbeat::kafka::{KafkaSink, KafkaSource};
use microbeat::prelude::*;
use microbeat_examples::{SAMPLE_TEXT, run};

/// Shows each word of a batch with its total so far
#[derive(clap::Args)]
struct Args {
    /// The brokers [default: a built-in mock]
    #[arg(requires = "topic")]
    brokers: Option<String>,
    topic: Option<String>,
    /// Write the totals to this topic instead of printing them
    #[arg(long, value_name = "TOPIC", requires = "brokers")]
    to: Option<String>,
    /// Have every worker write its share of them
    #[arg(long, requires = "to")]
    on_all_workers: bool,
}

fn main() -> std::process::ExitCode {
    run("kafka_word_count", |ssc, args: Args| {
        let (brokers, topic) = ssc.topic_or(args.brokers.zip(args.topic), SAMPLE_TEXT)?;
        let totals = ssc
            .input(KafkaSource::new(&brokers, "kafka_word_count", [topic]).text())
            .flat_map(|line| line.words())
            .count_by_value()
            .map_with_state(|word, count, total: &mut State<u64>| {
                *total.get_or_default() += count?;
                Some((word.clone(), *total.get()?))
            });
        if let Some(to) = &args.to {
            let sink = KafkaSink::new(brokers, format!("kafka_word_count-{to}"), to);
            if args.on_all_workers {
                sink.json().on_all_workers(&totals);
            } else {
                totals.output(sink.json());
            }
        }
        if args.to.is_none() || ssc.saves() {
            ssc.show(&totals);
        }
        Ok(())
    })
}
