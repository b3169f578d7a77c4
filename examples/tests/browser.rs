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
        let profile = tempfile::tempdir().unwrap();
        // Chromium wants the protocol's pipes as descriptors 3 and 4, which takes a shell.
        let mut shell = Command::new("sh");
        shell
            .args(["-c", "exec chromium \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"])
            .args(["--remote-debugging-pipe", "--headless", "--hide-scrollbars"])
            .args(["--disable-gpu", "--disable-quic", "--no-first-run"])
            .args(["--disable-background-networking", "--disable-component-update"])
            .arg("--disable-sync")
            .arg(format!("--user-data-dir={}", profile.path().display()));
        if rustix::process::geteuid().is_root() {
            shell.arg("--no-sandbox");
        }
        let mut process = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, replies, session: Value::Null, errors: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let params = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", params)["sessionId"].clone();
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
        let params = json!({"expression": expression, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].clone()
    }

    #[track_caller]
    fn wait_for(&mut self, id: &str, expected: &str) {
        let began = Instant::now();
        let read_text = format!("document.getElementById('{id}')?.textContent");
        let after_a_frame = format!("new Promise(requestAnimationFrame).then(() => {read_text})");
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
    let second = Duration::from_secs(1);
    let dir = tempfile::tempdir().unwrap();
    let job = TestJob::starting_at(
        StreamingConf::new().app_name("page_views").ui(0),
        second,
        std::time::SystemTime::now().into(),
    )
    .unwrap();
    job.checkpoint(dir.path()).unwrap();
    let records = Arc::new(AtomicU64::new(0));
    let listener_records = records.clone();
    job.on_event(move |event| {
        if let Event::BatchCompleted(batch) = event {
            listener_records.fetch_add(batch.records, SeqCst);
        }
    });
    let views = BatchQueue::new();
    let pages = job.queue_stream(&views).named("views").map(|n| n % 977);
    let popular = pages
        .count_by_value_and_window(30 * second, second)
        .named("views_per_page")
        .top_k(10, |(_, views)| *views);
    job.capture(&pages.count());
    // The output takes this long, and fails once it is set to zero.
    let output_ms = Arc::new(AtomicU64::new(40));
    let writer_ms = output_ms.clone();
    let clock = job.clock().clone();
    let write = move |batch: Batch, _| match writer_ms.load(SeqCst) {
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
        for _ in 0..batches {
            tick().unwrap();
        }
        let total = records.load(SeqCst);
        browser.wait_for("records", &format!("{},{:03}", total / 1000, total % 1000));
    }
    browser.wait_for("headline", "Keeping up");
    browser.photograph("healthy");
    let metrics = browser.evaluate("fetch('metrics').then((response) => response.text())");
    assert!(pipe(Command::new("promtool").args(["check", "metrics"]), metrics.as_str().unwrap()));

    // From here the output moves the clock past each next tick, so the job runs by itself.
    output_ms.store(1300, SeqCst);
    for batch in 0..100 {
        views.push((0..2000 + batch % 7 * 40).collect()).unwrap();
    }
    job.advance(1).unwrap();
    browser.wait_for("headline", "Falling behind at the output “warehouse”");
    browser.photograph("overloaded");

    output_ms.store(0, SeqCst);
    let error = job.await_termination().unwrap_err().to_string();
    browser.wait_for("detail", &error);
    browser.photograph("failed");
    assert!(error.contains(MARKUP));
    assert_eq!(browser.evaluate("document.images.length"), json!(0));
    assert!(browser.errors.is_empty(), "{:?}", browser.errors);
}
