//! Small helpers for system calls.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// Tries each of a name's addresses, for up to `timeout` each.
pub(crate) fn connect(address: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    outcome
}
