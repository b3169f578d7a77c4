//! Counts the status codes in a web server's access log, in a sliding window.
//!
//! To follow a rotating log without reading its compressed copies again, pass
//! `'/var/log/nginx/access.log{,.[0-9]}'`.

use microbeat::prelude::*;
use microbeat_examples::{duration, run};

const SAMPLES: &[&str] = &[
    "192.0.2.1 - - [01/Jan/2027:10:00:00 +0000] \"GET / HTTP/1.1\" 200 612 \"-\" \"curl/8\"\n",
    "192.0.2.2 - - [01/Jan/2027:10:00:01 +0000] \"GET /a\\\"b HTTP/1.1\" 404 153\n",
    "192.0.2.1 - - [01/Jan/2027:10:00:02 +0000] \"POST /login HTTP/1.1\" 200 17\n",
];

/// Counts the status codes of an access log in the common or combined format
#[derive(clap::Args)]
struct Args {
    /// A log, a directory or a glob pattern [default: built-in samples]
    dir: Option<std::path::PathBuf>,
    /// The length of the window
    #[arg(long, value_name = "D", default_value = "1m", value_parser = duration)]
    window: Duration,
}

/// The status follows the request, which is in quotes and may hold escaped ones.
fn status(line: &str) -> Result<Option<u16>, BoxError> {
    if line.trim().is_empty() {
        return Ok(None);
    }
    let (_, request) = line.split_once('"').ok_or("there is no request in quotes")?;
    let mut escaped = false;
    let is_end = |letter| {
        let was_escaped = escaped;
        escaped = letter == '\\' && !was_escaped;
        letter == '"' && !was_escaped
    };
    let (_, rest) = request.split_once(is_end).ok_or("the request's quotes are not closed")?;
    let status = rest.split_whitespace().next().and_then(|status| status.parse().ok());
    Ok(Some(status.ok_or("no status follows the request")?))
}

fn main() -> std::process::ExitCode {
    run("access_log_status", |ssc, args: Args| {
        let statuses = ssc.input(Files::new(ssc.dir_or(args.dir, SAMPLES)?, Format::lines(status)));
        ssc.show(&statuses.count_by_value_and_window(args.window, ssc.batch_interval()));
        Ok(())
    })
}
