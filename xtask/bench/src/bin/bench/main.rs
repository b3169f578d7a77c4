//! microbeat's side of `cargo xtask bench`. Each mode prints one line of `name=value` figures.

#[cfg(feature = "kafka")]
mod clicks;
mod digest;
mod files;
mod jobs;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_json;
mod nexmark;
mod realtime;
mod state;

use std::path::Path;

use microbeat::prelude::*;

fn main() -> Result<(), BoxError> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let figures = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["socket", corpus, copies, words] => {
            realtime::socket(corpus, copies.parse()?, words.parse()?)
        }
        ["steady", corpus, rate, seconds] => {
            realtime::steady(corpus, rate.parse()?, seconds.parse()?)
        }
        ["latency", corpus, interval_ms, batches] => {
            realtime::latency(corpus, interval_ms.parse()?, batches.parse()?)
        }
        ["timer"] => realtime::timer(),
        ["idle"] => realtime::idle(),
        ["many-files", files] => realtime::many_files(files.parse()?),
        ["backlog", corpus, copies] => realtime::backlog(corpus, copies.parse()?),
        ["overload", record_bytes, seconds] => {
            realtime::overload(record_bytes.parse()?, seconds.parse()?)
        }
        ["idle-keys", keys] => state::idle_keys(keys.parse()?),
        ["window-length", batches] => state::window_length(batches.parse()?),
        ["ever-new-keys", operator, batches] => state::ever_new_keys(operator, batches.parse()?),
        ["restart", dir, sum] => state::restart(Path::new(dir), sum.parse()?),
        ["soak", seconds] => state::soak(seconds.parse()?),
        ["empty-batches"] => state::empty_batches(),
        ["nexmark-events", dir, events] => nexmark::generate(Path::new(dir), events.parse()?),
        #[cfg(feature = "kafka")]
        ["kafka-fill", brokers, corpus] => kafka::fill(brokers, corpus),
        #[cfg(feature = "kafka")]
        ["kafka-bare", brokers, records] => kafka::bare(brokers, records.parse()?),
        #[cfg(feature = "kafka")]
        ["kafka-count", brokers] => kafka::count(brokers),
        #[cfg(feature = "kafka")]
        ["kafka-json-fill", brokers, topic, records] => {
            kafka_json::fill(brokers, topic, records.parse()?)
        }
        #[cfg(feature = "kafka")]
        ["kafka-json", brokers, output] => kafka_json::run(brokers, output),
        #[cfg(feature = "kafka")]
        ["kafka-json-bare", brokers, output] => kafka_json::bare(brokers, output),
        #[cfg(feature = "kafka")]
        ["kafka-json-digest", brokers, topic] => kafka_json::digest_and_delete(brokers, topic),
        ["json-loop", dir] => files::json_loop(Path::new(dir)),
        [mode, dir] => files::run(mode, Path::new(dir)),
        _ => Err("this is run by `cargo xtask bench`".into()),
    };
    println!("{}", figures?);
    Ok(())
}
