//! The dashboard in headless Chromium, and its metrics under promtool. Set `SCREENSHOTS` to a
//! directory to keep pictures.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use serde_json::{Value, json};

/// Speaks the DevTools protocol over a pipe.
struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    errors: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    fn open(url: &str) -> Self {
        let (profile, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
        shell.args([
            "-c",
            "exec chromium \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1",
            "sh",
            "--remote-debugging-pipe",
            "--headless",
            "--hide-scrollbars",
        ]);
        shell.args([
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        shell
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()));
        let mut process = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, replies, session: Value::Null, errors: Vec::new(), _profile: profile };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].clone();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].clone();
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Page.navigate", json!({ "url": url }));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        for message in (&mut self.replies).split(0) {
            let message: Value = serde_json::from_slice(&message.unwrap()).unwrap();
            let params = &message["params"];
            if message["id"] == 1 {
                return message["result"].clone();
            } else if message["method"] == "Runtime.exceptionThrown"
                || params["type"] == "error"
                || params["entry"]["level"] == "error"
            {
                self.errors.push(message);
            }
        }
        panic!("chromium has gone; is it installed?");
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "awaitPromise": true}))["result"]["value"].clone()
    }

    #[track_caller]
    fn wait_for(&mut self, id: &str, expected: &str) {
        let (began, after_a_frame) = (
            Instant::now(),
            format!(
                "new Promise(requestAnimationFrame).then(() => document.getElementById('{id}')?.textContent)"
            ),
        );
        while let shown = self.evaluate(&after_a_frame)
            && shown != expected
        {
            assert!(
                began.elapsed() < Duration::from_secs(30),
                "#{id} shows {shown}, not {expected:?}; {:?}",
                self.errors
            );
        }
    }

    fn photograph(&mut self, name: &str) {
        let Some(dir) = std::env::var_os("SCREENSHOTS") else { return };
        for (scheme, width, height) in [("light", 1280, 860), ("dark", 390, 1500)] {
            self.call(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            self.call(
                "Emulation.setDeviceMetricsOverride",
                json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
            );
            let picture = self.call("Page.captureScreenshot", json!({}));
            let file = std::fs::File::create(
                std::path::Path::new(&dir).join(format!("{name}-{scheme}.png")),
            )
            .unwrap();
            assert!(pipe(
                Command::new("base64").arg("-d").stdout(file),
                picture["data"].as_str().unwrap()
            ));
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends when its pipe closes, and `wait` closes that.
        let _ = self.process.wait();
    }
}

fn pipe(command: &mut Command, input: &str) -> bool {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait().unwrap().success()
}

#[test]
fn the_page_follows_a_job_from_health_to_overload_to_failure() {
    const MARKUP: &str = "<img src=x onerror=alert(1)> refused the connection";
    let (second, dir) = (Duration::from_secs(1), tempfile::tempdir().unwrap());
    let job = TestJob::starting_at(
        StreamingConf::new().app_name("page_views").ui(0),
        second,
        std::time::SystemTime::now().into(),
    )
    .unwrap();
    job.checkpoint(dir.path()).unwrap();
    let (heard, output_ms) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(40)));
    let (records, took, clock) = (heard.clone(), output_ms.clone(), job.clock().clone());
    job.on_event(move |event| {
        if let Event::BatchCompleted(batch) = event {
            records.fetch_add(batch.records, SeqCst);
        }
    });
    let views = BatchQueue::new();
    let pages = job.queue_stream(&views).named("views").map(|n| n % 977);
    let popular = pages
        .count_by_value_and_window(30 * second, second)
        .named("views_per_page")
        .top_k(10, |(_, views)| *views);
    job.capture(&pages.count());
    let write = move |batch: Batch, _| match took.load(SeqCst) {
        0 => Err(MARKUP.into()),
        ms => {
            // A slow output takes real time too, or the job would race ahead of the page.
            std::thread::sleep(Duration::from_millis(ms / 8));
            clock.advance(Duration::from_millis(
                ms + batch.time.as_millis().unsigned_abs() * 7 % 37,
            ));
            Ok(())
        }
    };
    popular.foreach_batch(write).named("warehouse");
    let tick = || {
        let next = microbeat::Clock::now(job.clock()).floor(second, Time::EPOCH) + second;
        views
            .push((0..2000 + (600.0 * (next.as_millis() as f64 / 5000.0).sin()) as i32).collect())
            .unwrap();
        job.clock().set(next - second);
        job.advance(1)
    };

    job.start().unwrap();
    let mut browser = Browser::open(&format!("http://{}/", job.ui_address().unwrap()));
    for batches in [1, 49] {
        (0..batches).for_each(|_| tick().unwrap());
        let heard = heard.load(SeqCst);
        browser.wait_for("records", &format!("{},{:03}", heard / 1000, heard % 1000));
    }
    browser.wait_for("headline", "Keeping up");
    browser.photograph("healthy");
    let metrics = browser.evaluate("fetch('metrics').then((response) => response.text())");
    assert!(pipe(Command::new("promtool").args(["check", "metrics"]), metrics.as_str().unwrap()));

    // From here the output moves the clock past each next tick, so the job runs by itself.
    output_ms.store(1300, SeqCst);
    (0..100).for_each(|n| views.push((0..2000 + n % 7 * 40).collect()).unwrap());
    job.advance(1).unwrap();
    browser.wait_for("headline", "Falling behind at the output “warehouse”");
    browser.photograph("overloaded");

    output_ms.store(0, SeqCst);
    let error = job.await_termination().unwrap_err().to_string();
    browser.wait_for("detail", &error);
    browser.photograph("failed");
    assert!(error.contains(MARKUP));
    assert_eq!(
        (browser.evaluate("document.images.length"), &browser.errors[..]),
        (json!(0), &[][..])
    );
}
