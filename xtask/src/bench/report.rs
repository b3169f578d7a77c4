//! Prints the results as a Markdown table.

#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub(super) fn header() {
    println!("| Work | microbeat | Compared with | | Result | Target | |");
    println!("|---|--:|---|--:|--:|--:|---|");
}

/// Reports `ours / theirs`.
pub(super) fn ratio(work: &str, ours: f64, peer: &str, theirs: f64, target: Target) {
    println!(
        "| {work} | {} | {peer} | {} | {}× | {} |",
        three_digits(ours),
        three_digits(theirs),
        three_digits(ours / theirs),
        target_and_verdict(ours / theirs, target)
    );
}

/// Reports `theirs / ours`, for figures of which less is better.
pub(super) fn times_less(work: &str, ours: f64, peer: &str, theirs: f64, target: Target) {
    println!(
        "| {work} | {} | {peer} | {} | {}× less | {} |",
        three_digits(ours),
        three_digits(theirs),
        three_digits(theirs / ours),
        target_and_verdict(theirs / ours, target)
    );
}

/// Reports a figure that has no peer.
pub(super) fn alone(work: &str, ours: f64, target: Target) {
    println!("| {work} | {} | | | | {} |", three_digits(ours), target_and_verdict(ours, target));
}

/// Rounds to three significant digits, but keeps all digits before the point.
fn three_digits(value: f64) -> String {
    let magnitude = value.abs().max(0.001).log10().floor();
    let decimals = (2.0 - magnitude).max(0.0) as usize;
    format!("{value:.decimals$}")
}

/// The last two cells of a row.
fn target_and_verdict(result: f64, target: Target) -> String {
    let verdict = |is_met| if is_met { "met" } else { "**missed**" };
    match target {
        Target::AtLeast(least) => format!("≥ {least} | {}", verdict(result >= least)),
        Target::AtMost(most) => format!("≤ {most} | {}", verdict(result <= most)),
        Target::None => "|".into(),
    }
}
