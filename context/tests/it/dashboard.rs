//! The dashboard's HTTP side. `tests/browser.rs` has the page.

use std::io::{Read, Write};
use std::net::TcpStream;

use microbeat::prelude::*;
use microbeat::testing::TestJob;

use crate::*;

fn request(job: &TestJob, line: &str, headers: &str) -> String {
    let port = job.ui_address().unwrap().port();
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stream, "{line} HTTP/1.0\r\n{headers}\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn run_two_batches(conf: StreamingConf) -> Result<TestJob, microbeat::Error> {
    let job = TestJob::new(conf, SECOND)?;
    job.capture(&job.rate_stream(7).named("a \"b\"\\\n"));
    job.advance(2)?;
    Ok(job)
}

#[test]
fn it_serves_figures_and_health_and_nothing_else() {
    let job = run_two_batches(conf(1).ui(0)).unwrap();
    assert!(job.ui_address().unwrap().ip().is_loopback());
    assert_says(
        request(&job, "GET /metrics", ""),
        &[r#"microbeat_source_records_total{source="a \"b\"\\\n",id="0"} 14"#],
    );
    assert_says(request(&job, "GET /health", "Host: localhost:1\r\n"), &[" 200 ", "keeping_up"]);
    assert_says(request(&job, "GET /health", "Host: example.com\r\n"), &[" 403 "]);
    assert_says(request(&job, "POST /health", ""), &[" 405 "]);
    job.stop_now().unwrap();
    assert_says(request(&job, "GET /health", ""), &[" 503 ", "stopped"]);
    assert_says(
        run_two_batches(conf(1).ui(job.ui_address().unwrap())).unwrap_err(),
        &["cannot serve the dashboard at", "in use"],
    );
}

#[test]
fn beyond_loopback_it_needs_a_token() {
    assert_says(run_two_batches(conf(1).ui("0.0.0.0:0")).unwrap_err(), &["needs a token"]);
    let job = run_two_batches(conf(1).ui(0).ui_token("sesame")).unwrap();
    assert_says(request(&job, "GET /data.json", "Authorization: Bearer sesam\r\n"), &[" 401 "]);
    assert_says(request(&job, "GET /metrics", "Authorization: Bearer sesame\r\n"), &[" 200 "]);
}

#[test]
fn a_failure_shows_no_record() {
    let job = TestJob::new(conf(1).ui(0), SECOND).unwrap();
    let lines = job.queue_stream(vec![vec![Text::from("confidential")]]);
    job.capture(&lines.try_map(|line| Err::<u8, _>(line.as_str().into())));
    job.start().unwrap();
    assert_says(job.await_termination().unwrap_err(), &["confidential"]);
    let data = request(&job, "GET /data.json", "");
    assert_says(&data, &["\"failed\"", "bad record"]);
    assert!(!data.contains("confidential"), "{data}");
}
