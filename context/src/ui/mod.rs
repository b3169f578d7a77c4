//! The dashboard: a listener keeps a bounded model of the job, and a small server shows it.

mod metrics;
mod model;
mod server;
mod verdict;

use std::net::{SocketAddr, ToSocketAddrs};

pub(crate) use server::Dashboard;

use crate::{Error, StreamingConf};

#[derive(Clone, Default)]
pub(crate) struct UiConf {
    address: Option<String>,
    token: Option<String>,
}

impl UiConf {
    /// Where to listen, and the token that requests must have.
    fn resolve(&self) -> Result<Option<(SocketAddr, Option<String>)>, Error> {
        let Some(given) = &self.address else { return Ok(None) };
        let found = match given.trim_start_matches(':').parse() {
            Ok(port) => Some(SocketAddr::from(([127, 0, 0, 1], port))),
            Err(_) => {
                given.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
            }
        };
        let address = found.ok_or_else(|| {
            Error::Conf(format!("the dashboard's address must be PORT or HOST:PORT, not {given:?}"))
        })?;
        let token = self
            .token
            .clone()
            .or_else(|| Some(std::env::var("MICROBEAT_UI_TOKEN").ok()?.trim().to_owned()));
        match token.filter(|token| !token.is_empty()) {
            None if !address.ip().is_loopback() => Err(Error::Conf(format!(
                "a dashboard at {address} can be reached from other machines, so it needs a token: set MICROBEAT_UI_TOKEN"
            ))),
            token => Ok(Some((address, token))),
        }
    }
}

impl StreamingConf {
    /// Serves the read-only dashboard, `/metrics`, `/data.json` and `/health` at `address`, until
    /// the context is dropped. A bare port is on loopback; any address beyond that needs a token.
    pub fn ui(mut self, address: impl ToString) -> Self {
        self.ui.address = Some(address.to_string());
        self
    }

    /// What requests must carry as `Authorization: Bearer TOKEN`. A browser opens `/#TOKEN`. By
    /// default, `MICROBEAT_UI_TOKEN`.
    pub fn ui_token(mut self, token: impl Into<String>) -> Self {
        self.ui.token = Some(token.into());
        self
    }
}
