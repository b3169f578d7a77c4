//! What the dashboard answers to each request, and who may ask.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use subtle::ConstantTimeEq;
use tiny_http::{Method, Request};

use super::metrics;
use super::model::Model;
use super::verdict::{Status, Verdict};
use crate::conf::UiEndpoint;
use crate::lifecycle::Lifecycle;

const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) struct Reply {
    pub(super) code: u16,
    pub(super) content_type: &'static str,
    pub(super) body: String,
    /// The status that this reply shows on an open page, if it is for one.
    pub(super) shown_status: Option<Status>,
}

impl Reply {
    fn ok(content_type: &'static str, body: impl Into<String>) -> Self {
        Self { code: 200, content_type, body: body.into(), shown_status: None }
    }

    fn error(code: u16, message: &str) -> Self {
        Self { code, content_type: TEXT, body: format!("{message}\n"), shown_status: None }
    }
}

pub(super) struct Routes {
    pub(super) endpoint: UiEndpoint,
    pub(super) model: Arc<Mutex<Model>>,
    pub(super) lifecycle: Arc<Lifecycle>,
}

impl Routes {
    pub(super) fn reply_to(&self, request: &Request) -> Reply {
        if !self.accepts_host(request) {
            return Reply::error(403, "the Host header does not name this machine");
        }
        if !matches!(request.method(), Method::Get | Method::Head) {
            return Reply::error(405, "the dashboard is read-only");
        }
        let url = request.url();
        let path = url.split_once('?').map_or(url, |(path, _query)| path);
        if let Some(reply) = static_file(path) {
            return reply;
        }
        if !self.is_authorized(request) {
            return Reply::error(401, "this needs the header `Authorization: Bearer TOKEN`");
        }

        // The model is copied, so that the job never waits while a reply is rendered.
        let model = self.model.lock().clone();
        let verdict = Verdict::of(&model, &self.lifecycle);
        let status = verdict.status;
        match path {
            "/data.json" => {
                let body = json!({ "verdict": verdict, "job": model }).to_string();
                Reply { shown_status: Some(status), ..Reply::ok(JSON, body) }
            }
            "/metrics" => Reply::ok(PROMETHEUS, metrics::render(&model, status)),
            "/health" => {
                let code = if status.has_ended() { 503 } else { 200 };
                Reply { code, ..Reply::ok(JSON, json!({ "status": status }).to_string()) }
            }
            _ => Reply::error(404, "there is no such page"),
        }
    }

    /// A web page could reach loopback through a browser, under a foreign name that resolves to it.
    fn accepts_host(&self, request: &Request) -> bool {
        if !self.endpoint.address.ip().is_loopback() {
            return true;
        }
        header(request, "Host").is_none_or(names_loopback)
    }

    fn is_authorized(&self, request: &Request) -> bool {
        let Some(token) = &self.endpoint.token else { return true };
        let Some(authorization) = header(request, "Authorization") else { return false };
        let Some(offered) = authorization.strip_prefix("Bearer ") else { return false };
        token.as_bytes().ct_eq(offered.as_bytes()).into()
    }
}

/// These files need no token: they hold nothing of the job, and a browser cannot send one for them.
fn static_file(path: &str) -> Option<Reply> {
    match path {
        "/" => Some(Reply::ok(HTML, include_str!("page.html"))),
        "/page.js" => Some(Reply::ok(JAVASCRIPT, include_str!("page.js"))),
        "/page.css" => Some(Reply::ok(CSS, include_str!("page.css"))),
        _ => None,
    }
}

fn header<'a>(request: &'a Request, name: &'static str) -> Option<&'a str> {
    let header = request.headers().iter().find(|header| header.field.equiv(name))?;
    Some(header.value.as_str())
}

fn names_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
