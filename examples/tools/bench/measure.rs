//! What this process uses, as Linux tells it.

use std::fs;

fn status(field: &str) -> f64 {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    text.lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
        .unwrap()
}

pub(crate) fn resident_mb() -> f64 {
    status("VmRSS:") / 1024.0
}

pub(crate) fn peak_mb() -> f64 {
    status("VmHWM:") / 1024.0
}

pub(crate) fn count(dir: &str) -> usize {
    fs::read_dir(dir).unwrap().count()
}

pub(crate) fn disk_kb(dir: &std::path::Path) -> f64 {
    fs::read_dir(dir)
        .unwrap()
        .flatten()
        .flat_map(|file| file.metadata())
        .map(|file| file.len())
        .sum::<u64>() as f64
        / 1024.0
}

/// Of the threads that are alive, to the nanosecond.
pub(crate) fn cpu_secs() -> f64 {
    let stats = fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .flat_map(|task| fs::read_to_string(task.path().join("schedstat")));
    stats.filter_map(|stat| stat.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9
}

/// The share of a core that the process uses while this thread sleeps.
pub(crate) fn cpu_percent(over: std::time::Duration) -> f64 {
    let before = cpu_secs();
    std::thread::sleep(over);
    100.0 * (cpu_secs() - before) / over.as_secs_f64()
}

pub(crate) fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub(crate) fn spread(values: &[f64]) -> String {
    format!("p50={:.4} p99={:.4}", percentile(values, 0.5), percentile(values, 0.99))
}
