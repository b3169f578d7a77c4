//! What the programs `bench` and `operators` share: this process's use of the machine, as Linux
//! tells it, and percentiles.

use std::fs;
use std::path::Path;
use std::time::Duration;

fn status_kb(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

/// The memory that the process holds now.
pub fn resident_mb() -> f64 {
    status_kb("VmRSS:") / 1024.0
}

/// The most memory that the process has held.
pub fn peak_mb() -> f64 {
    status_kb("VmHWM:") / 1024.0
}

/// How many threads the process has.
pub fn thread_count() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// How many file descriptors the process has open.
pub fn descriptor_count() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The size of the files in `dir`, which may come and go meanwhile.
pub fn disk_kb(dir: &Path) -> f64 {
    let mut bytes = 0;
    for entry in fs::read_dir(dir).unwrap().flatten() {
        if let Ok(metadata) = entry.metadata() {
            bytes += metadata.len();
        }
    }
    bytes as f64 / 1024.0
}

/// The processor time of the threads that are alive, to the nanosecond.
pub fn cpu_secs() -> f64 {
    let mut nanos = 0.0;
    for thread in fs::read_dir("/proc/self/task").unwrap().flatten() {
        // A thread may have ended since the listing.
        if let Ok(stat) = fs::read_to_string(thread.path().join("schedstat"))
            && let Some((running, _)) = stat.split_once(' ')
        {
            nanos += running.parse().unwrap_or(0.0);
        }
    }
    nanos / 1e9
}

/// The processor time of all threads, also those that have ended, to a hundredth of a second.
pub fn process_cpu_secs() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    // The program's name can hold spaces, so fields are counted from the bracket that ends it.
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let fields: Vec<&str> = after_name.split_whitespace().collect();
    let user_ticks: f64 = fields[11].parse().unwrap();
    let system_ticks: f64 = fields[12].parse().unwrap();
    (user_ticks + system_ticks) / 100.0
}

/// The share of a core that the process uses while this thread sleeps.
pub fn cpu_percent(over: Duration) -> f64 {
    let before = cpu_secs();
    std::thread::sleep(over);
    100.0 * (cpu_secs() - before) / over.as_secs_f64()
}

/// The value that is nearest to `share` of the way from the least to the greatest.
pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// The figures `p50` and `p99`.
pub fn spread(values: &[f64]) -> String {
    format!("p50={:.4} p99={:.4}", percentile(values, 0.5), percentile(values, 0.99))
}
