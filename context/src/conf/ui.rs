//! The settings of the dashboard.

use std::env;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use crate::error::Error;

#[derive(Clone, Default)]
pub(crate) struct UiConf {
    pub(super) address: Option<String>,
    pub(super) token: Option<String>,
}

/// Where the dashboard listens, and the token that requests must carry.
pub(crate) struct UiEndpoint {
    pub(crate) address: SocketAddr,
    pub(crate) token: Option<String>,
}

impl UiConf {
    /// Returns `None` if the program has not asked for a dashboard.
    pub(crate) fn resolve(&self) -> Result<Option<UiEndpoint>, Error> {
        let Some(given) = &self.address else { return Ok(None) };
        let Some(address) = resolve_address(given) else {
            return Err(Error::Conf(format!(
                "the dashboard's address must be PORT or HOST:PORT, not {given:?}"
            )));
        };
        let token = self.resolve_token();
        if token.is_none() && !address.ip().is_loopback() {
            return Err(Error::Conf(format!(
                "a dashboard at {address} can be reached from other machines, so it needs a token: \
                 set MICROBEAT_UI_TOKEN"
            )));
        }
        Ok(Some(UiEndpoint { address, token }))
    }

    fn resolve_token(&self) -> Option<String> {
        let token = match &self.token {
            Some(token) => token.clone(),
            None => env::var("MICROBEAT_UI_TOKEN").ok()?.trim().to_owned(),
        };
        if token.is_empty() { None } else { Some(token) }
    }
}

/// A bare port is on loopback. Of a name's addresses, IPv4 is preferred.
fn resolve_address(given: &str) -> Option<SocketAddr> {
    if let Ok(port) = given.trim_start_matches(':').parse() {
        return Some(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    }
    given.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}
