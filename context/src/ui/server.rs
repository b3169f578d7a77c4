//! The dashboard's HTTP server and its threads.

use std::io::{self, Cursor};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use microbeat_scheduler::{Event, StreamingListener};
use parking_lot::{Condvar, Mutex};
use tiny_http::{Header, Response};

use super::model::Model;
use super::routes::{Reply, Routes};
use super::verdict::Status;
use crate::conf::StreamingConf;
use crate::error::Error;
use crate::lifecycle::Lifecycle;

/// A client that does not read holds up one of these threads, and never the job.
const THREADS: usize = 4;
/// An open page polls once a second. It is given this long to learn how the job ended.
const LAST_POLL_TIMEOUT: Duration = Duration::from_millis(1500);
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                                       connect-src 'self'; img-src data:; frame-ancestors 'none'";

/// Serves until it is dropped.
pub(crate) struct Dashboard {
    address: SocketAddr,
    server: Arc<Server>,
}

impl Dashboard {
    /// Returns `None` if the program has not asked for a dashboard.
    pub(crate) fn start(
        conf: &StreamingConf,
        lifecycle: &Arc<Lifecycle>,
    ) -> Result<Option<Self>, Error> {
        let Some(endpoint) = conf.ui.resolve()? else { return Ok(None) };
        let action = format!("serve the dashboard at {}", endpoint.address);
        let model = Arc::new(Mutex::new(Model::new(conf)));
        let routes = Routes { endpoint, model: model.clone(), lifecycle: lifecycle.clone() };
        let dashboard = Self::serve(routes).map_err(Error::io(action))?;
        lifecycle.scheduler.add_listener(move |event: &Event| model.lock().on_event(event));
        log::info!("the dashboard is at http://{}/", dashboard.address);
        Ok(Some(dashboard))
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    fn serve(routes: Routes) -> io::Result<Self> {
        let listener = TcpListener::bind(routes.endpoint.address)?;
        let address = listener.local_addr()?;
        let http = tiny_http::Server::from_listener(listener, None).map_err(io::Error::other)?;
        let server = Arc::new(Server { http, routes, open_page: OpenPage::default() });
        // The dashboard is made first, so that its `drop` ends the threads if one fails to start.
        let dashboard = Self { address, server };
        for _ in 0..THREADS {
            let server = dashboard.server.clone();
            thread::Builder::new().name("microbeat-ui".into()).spawn(move || server.run())?;
        }
        Ok(dashboard)
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        self.server.open_page.await_last_poll();
        // The threads are not joined, because one may be stuck with a client that does not read.
        for _ in 0..THREADS {
            self.server.http.unblock();
        }
    }
}

struct Server {
    http: tiny_http::Server,
    routes: Routes,
    open_page: OpenPage,
}

impl Server {
    fn run(&self) {
        for request in self.http.incoming_requests() {
            let reply = self.routes.reply_to(&request);
            let shown_status = reply.shown_status;
            // A client that has gone away needs no answer.
            let _ = request.respond(into_response(reply));
            if let Some(status) = shown_status {
                self.open_page.record_poll(status);
            }
        }
    }
}

fn into_response(reply: Reply) -> Response<Cursor<Vec<u8>>> {
    let mut response = Response::from_data(reply.body).with_status_code(reply.code);
    for (name, value) in [
        ("Content-Type", reply.content_type),
        ("Content-Security-Policy", CONTENT_SECURITY_POLICY),
        ("X-Content-Type-Options", "nosniff"),
        ("Cache-Control", "no-store"),
    ] {
        response.add_header(Header::from_bytes(name, value).expect("our headers are ASCII"));
    }
    response
}

/// Tracks whether a page is open in a browser and has yet to learn that the job has ended.
#[derive(Default)]
struct OpenPage {
    /// When the page last polled, unless it was then told that the job had ended.
    last_poll: Mutex<Option<Instant>>,
    polled: Condvar,
}

impl OpenPage {
    fn record_poll(&self, shown: Status) {
        *self.last_poll.lock() = if shown.has_ended() { None } else { Some(Instant::now()) };
        self.polled.notify_all();
    }

    fn await_last_poll(&self) {
        let will_poll_again = |last_poll: &mut Option<Instant>| {
            last_poll.is_some_and(|at| at.elapsed() < LAST_POLL_TIMEOUT)
        };
        self.polled.wait_while_for(&mut self.last_poll.lock(), will_poll_again, LAST_POLL_TIMEOUT);
    }
}
