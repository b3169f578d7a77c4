//! `unpaid_orders` and `card_alerts` on files, against a plain calculation.

mod program;
mod shop;

use std::fs::{self, File};
use std::io::Write;

use program::{LAST_ATTEMPT, LAST_ORDER, Program, part};
use shop::{CARD_FLAGS, ORDER_FLAGS, partitioned};

const STEPS: usize = 4;

fn append(program: &Program, input: &str, file: usize, lines: &[&str]) {
    let dir = program.dir.path().join(input);
    fs::create_dir_all(&dir).unwrap();
    let path = dir.join(format!("{file}.json"));
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    file.write_all((lines.join("\n") + "\n").as_bytes()).unwrap();
}

fn append_part(program: &Program, input: &str, files: &[Vec<&str>], step: usize, steps: usize) {
    for (file, lines) in files.iter().enumerate() {
        append(program, input, file, part(lines, step, steps));
    }
}

fn unpaid_orders() -> Program {
    Program::new("unpaid_orders", format!("orders payments {ORDER_FLAGS}"))
}

fn card_alerts() -> Program {
    Program::new("card_alerts", format!("attempts {CARD_FLAGS}"))
}

#[test]
fn unpaid_orders_in_a_backlog() {
    let shop = shop::orders(20_000);
    let program = unpaid_orders();
    append_part(&program, "orders", &partitioned(&shop.orders, 3), 0, 1);
    append_part(&program, "payments", &partitioned(&shop.payments, 2), 0, 1);
    program.drain("--workers 2");
    assert_eq!(program.saved(), shop.expected);
}

#[test]
fn card_alerts_in_a_backlog() {
    let cards = shop::cards(200);
    let program = card_alerts();
    append_part(&program, "attempts", &partitioned(&cards.attempts, 3), 0, 1);
    program.drain("--workers 2");
    assert_eq!(program.saved(), cards.expected);
}

#[test]
fn unpaid_orders_in_growing_files_with_kills() {
    let shop = shop::orders(8000);
    let orders = partitioned(&shop.orders, 1);
    let payments = partitioned(&shop.payments, 1);
    let program = unpaid_orders();
    append_part(&program, "orders", &orders, 0, STEPS);
    append_part(&program, "payments", &payments, 0, STEPS);
    for step in 1..STEPS {
        let mut running = program.start(&format!("--checkpoint checkpoint --workers {step}"));
        append_part(&program, "orders", &orders, step, STEPS);
        append_part(&program, "payments", &payments, step, STEPS);
        program.await_lines(&mut running, shop.expected.len() * step / STEPS);
    }
    append(&program, "orders", 0, &[LAST_ORDER]);
    append(&program, "payments", 0, &[LAST_ORDER]);
    program.drain("--checkpoint checkpoint");
    assert_eq!(program.saved(), shop.expected);
}

#[test]
fn card_alerts_in_a_growing_file_with_kills() {
    let cards = shop::cards(80);
    let attempts = partitioned(&cards.attempts, 1);
    let program = card_alerts();
    append_part(&program, "attempts", &attempts, 0, STEPS);
    for step in 1..STEPS {
        let mut running = program.start(&format!("--checkpoint checkpoint --workers {step}"));
        append_part(&program, "attempts", &attempts, step, STEPS);
        program.await_lines(&mut running, cards.expected.len() * step / STEPS);
    }
    append(&program, "attempts", 0, &[LAST_ATTEMPT]);
    program.drain("--checkpoint checkpoint");
    assert_eq!(program.saved(), cards.expected);
}

#[test]
fn a_late_record_stops_the_job_unless_bad_records_are_skipped() {
    let program = card_alerts();
    append(&program, "attempts", 0, &[LAST_ATTEMPT]);
    program.drain("--checkpoint checkpoint");
    append(&program, "attempts", 0, &[r#"{"time":"2024-05-01T00:00:00Z","card":"c","ok":true}"#]);

    let stopped = program.command("--checkpoint checkpoint --drain").output().unwrap();
    let message = String::from_utf8(stopped.stderr).unwrap();
    assert_eq!(stopped.status.code(), Some(1));
    assert!(message.contains("behind the watermark") && message.contains("0.json"), "{message}");
    program.drain("--checkpoint checkpoint --skip-bad-records");
}
