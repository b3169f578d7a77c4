use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use subtle::ConstantTimeEq;
use tiny_http::{Header, Method, Request, Response, Server};

use super::metrics;
use super::model::{Model, Process};
use super::verdict::{Status, Verdict};
use crate::conf::UiEndpoint;
use crate::lifecycle::Lifecycle;
use crate::{Error, Event, StreamingConf, StreamingListener};

/// A client that does not read holds up one of these, and never the job.
const RESPONDERS: usize = 4;
/// An open page asks once a second. It is given this long to hear how the job ended.
const LAST_LOOK: Duration = Duration::from_millis(1500);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

pub(crate) struct Dashboard {
    address: SocketAddr,
    site: Arc<Site>,
    responders: Vec<JoinHandle<()>>,
}

struct Site {
    server: Server,
    is_loopback: bool,
    token: Option<String>,
    model: Arc<Mutex<Model>>,
    lifecycle: Arc<Lifecycle>,
    /// When a page was last told of a job that was still going.
    watched: Mutex<Option<Instant>>,
    told: Condvar,
}

impl Dashboard {
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn start(
        conf: &StreamingConf,
        lifecycle: &Arc<Lifecycle>,
    ) -> Result<Option<Self>, Error> {
        let Some(UiEndpoint { address, token }) = conf.ui.resolve()? else { return Ok(None) };
        let failed = || Error::io(format!("serve the dashboard at {address}"));
        let listener = TcpListener::bind(address).map_err(failed())?;
        let address = listener.local_addr().map_err(failed())?;
        let server = Server::from_listener(listener, None)
            .map_err(std::io::Error::other)
            .map_err(failed())?;

        #[cfg(feature = "cluster")]
        let (peers, process) = (conf.cluster.peers.clone(), conf.cluster.index);
        #[cfg(not(feature = "cluster"))]
        let (peers, process) = (Vec::new(), 0);
        let processes =
            peers.into_iter().map(|address| Process { address, ..Process::default() }).collect();
        let model = Arc::new(Mutex::new(Model {
            app_name: conf.app_name.clone(),
            processes,
            process,
            ..Model::default()
        }));
        let heard = model.clone();
        lifecycle.scheduler.add_listener(move |event: &Event| heard.lock().on_event(event));

        let (is_loopback, lifecycle) = (address.ip().is_loopback(), lifecycle.clone());
        let site = Arc::new(Site {
            server,
            is_loopback,
            token,
            model,
            lifecycle,
            watched: Mutex::default(),
            told: Condvar::new(),
        });
        let mut dashboard = Self { address, site, responders: Vec::new() };
        for site in std::iter::repeat_n(dashboard.site.clone(), RESPONDERS) {
            let serve =
                move || site.server.incoming_requests().for_each(|request| site.respond(request));
            dashboard.responders.push(
                std::thread::Builder::new()
                    .name("microbeat-ui".into())
                    .spawn(serve)
                    .map_err(failed())?,
            );
        }
        log::info!("the dashboard is at http://{address}/");
        Ok(Some(dashboard))
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let is_awaited =
            |watched: &mut Option<Instant>| watched.is_some_and(|at| at.elapsed() < LAST_LOOK);
        self.site.told.wait_while_for(&mut self.site.watched.lock(), is_awaited, LAST_LOOK);
        // They are not joined, because one may be stuck with a client that does not read.
        self.responders.iter().for_each(|_| self.site.server.unblock());
    }
}

/// A foreign name that resolves to loopback is how a web page would reach us through a browser.
fn names_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Site {
    fn respond(&self, request: Request) {
        let (mut is_watcher, mut has_ended) = (false, false);
        let header = |name: &'static str| {
            request
                .headers()
                .iter()
                .find(|header| header.field.equiv(name))
                .map(|header| header.value.as_str())
        };
        let offered = header("Authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default();
        let is_allowed = self
            .token
            .as_ref()
            .is_none_or(|token| token.as_bytes().ct_eq(offered.as_bytes()).into());
        let text = |status, text: &str| (status, "text/plain; charset=utf-8", format!("{text}\n"));
        let (status, kind, body) = match request.url().split('?').next().unwrap_or_default() {
            _ if self.is_loopback && !header("Host").is_none_or(names_loopback) => {
                text(403, "the Host header does not name this machine")
            }
            _ if !matches!(request.method(), Method::Get | Method::Head) => {
                text(405, "the dashboard is read-only")
            }
            // These three hold nothing of the job, and a browser cannot send a token for them.
            "/" => (200, "text/html; charset=utf-8", include_str!("page.html").into()),
            "/page.js" => (200, "text/javascript; charset=utf-8", include_str!("page.js").into()),
            "/page.css" => (200, "text/css; charset=utf-8", include_str!("page.css").into()),
            _ if !is_allowed => text(401, "this needs the header `Authorization: Bearer TOKEN`"),
            path @ ("/data.json" | "/metrics" | "/health") => {
                let model = self.model.lock().clone();
                let verdict = Verdict::of(&model, &self.lifecycle);
                has_ended = matches!(verdict.status, Status::Stopped | Status::Failed);
                is_watcher = path == "/data.json";
                match path {
                    "/data.json" => (
                        200,
                        "application/json",
                        serde_json::json!({ "verdict": verdict, "job": model }).to_string(),
                    ),
                    "/metrics" => (
                        200,
                        "text/plain; version=0.0.4; charset=utf-8",
                        metrics::render(&model, verdict.status),
                    ),
                    _ => (
                        if has_ended { 503 } else { 200 },
                        "application/json",
                        serde_json::json!({ "status": verdict.status }).to_string(),
                    ),
                }
            }
            _ => text(404, "there is no such page"),
        };
        let headers = [
            ("Content-Type", kind),
            ("Content-Security-Policy", POLICY),
            ("X-Content-Type-Options", "nosniff"),
            ("Cache-Control", "no-store"),
        ];
        let headers =
            headers.into_iter().filter_map(|(name, value)| Header::from_bytes(name, value).ok());
        // A client that has gone away needs no answer.
        let _ = request.respond(
            headers.fold(Response::from_data(body).with_status_code(status), Response::with_header),
        );
        if is_watcher {
            *self.watched.lock() = (!has_ended).then(Instant::now);
            self.told.notify_all();
        }
    }
}
