//! Runs microbeat and its peers on the same work, checks their answers, and prints a table.

mod figures;
mod kafka;
mod lab;
mod realtime;
mod report;
mod scale;
mod throughput;

use crate::error::Result;
use lab::Lab;

type Group = fn(&Lab) -> Result;

const GROUPS: [(&str, Group); 20] = [
    ("count", throughput::count),
    ("socket", realtime::socket),
    ("latency", realtime::latency),
    ("timer", realtime::timer),
    ("idle", realtime::idle),
    ("state", throughput::state),
    ("window", throughput::window),
    ("shuffle", throughput::shuffle),
    ("io", throughput::io),
    ("nexmark", throughput::nexmark),
    ("kafka-count", kafka::count),
    ("kafka-count-others", kafka::count_others),
    ("kafka-json", kafka::json),
    ("dashboard", throughput::dashboard),
    ("cluster", scale::cluster),
    ("restart", scale::restart),
    ("growth", scale::growth),
    ("overload", scale::overload),
    ("operators", scale::operators),
    ("soak", scale::soak),
];

pub(crate) fn run(wanted: &[&str]) -> Result {
    let names = GROUPS.map(|(name, _)| name);
    if wanted == ["list"] {
        println!("{}", names.join(" "));
        return Ok(());
    }
    if wanted == ["kafka-broker"] {
        let lab = Lab::new()?;
        lab.build_with_kafka()?;
        return kafka::serve(&lab);
    }
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        return Err(format!("there is no group {unknown:?}; there are: {}", names.join(" ")).into());
    }
    let lab = Lab::new()?;
    report::header();
    for (name, group) in GROUPS {
        if wanted.is_empty() || wanted.contains(&name) {
            if name.starts_with("kafka") {
                lab.build_with_kafka()?;
            } else {
                lab.build()?;
            }
            group(&lab)?;
        }
    }
    Ok(())
}
