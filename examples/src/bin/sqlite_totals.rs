//! Adds word counts to SQLite exactly once, across crashes and changes of the number of workers.
//!
//! After a crash a batch comes again with the same time and records, but not on the same workers.
//! So the whole batch is one transaction, and the transaction records the batch's time.

use microbeat::prelude::*;
use microbeat_examples::{Place, SAMPLE_TEXT, run};
use rusqlite::Connection;

/// Adds the words in DIR to the table `totals`. Use --checkpoint to resume
#[derive(clap::Args)]
struct Args {
    /// A directory, a glob pattern or kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
    /// The database [default: one in memory]
    #[arg(long, value_name = "FILE")]
    db: Option<std::path::PathBuf>,
}

fn add(db: &mut Connection, batch: Batch, counts: Vec<(Text, u64)>) -> Result<(), BoxError> {
    if counts.is_empty() {
        return Ok(());
    }
    let transaction = db.transaction()?;
    let last: i64 = transaction.query_row("SELECT time FROM last_batch", [], |row| row.get(0))?;
    if batch.replayed && last == batch.time.as_millis() {
        return Ok(());
    }
    transaction.execute("UPDATE last_batch SET time = ?", [batch.time.as_millis()])?;
    for (word, count) in &counts {
        let sql = "INSERT INTO totals VALUES (?1, ?2) ON CONFLICT DO UPDATE SET count = count + ?2";
        transaction.prepare_cached(sql)?.execute((word.as_str(), i64::try_from(*count)?))?;
    }
    Ok(transaction.commit()?)
}

fn main() -> std::process::ExitCode {
    run("sqlite_totals", |ssc, args: Args| {
        let mut db = match args.db {
            Some(file) => Connection::open(file)?,
            None => Connection::open_in_memory()?,
        };
        db.execute_batch(
            "CREATE TABLE IF NOT EXISTS totals (word TEXT PRIMARY KEY, count INTEGER);
             CREATE TABLE IF NOT EXISTS last_batch AS SELECT 0 AS time;",
        )?;
        let counts =
            ssc.lines_or(args.dir, SAMPLE_TEXT)?.flat_map(|line| line.words()).count_by_value();
        counts.foreach_batch(move |batch, counts| add(&mut db, batch, counts));
        ssc.show(&counts);
        Ok(())
    })
}
