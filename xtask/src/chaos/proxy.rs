//! Forwards loopback connections, until told to cut one or to go silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, RwLock, Weak};
use std::time::Duration;

use crate::error::Result;

pub(super) struct Proxy {
    pub(super) port: u16,
    connections: Arc<Mutex<Vec<Weak<TcpStream>>>>,
    /// Nothing is forwarded while this is locked for writing.
    gate: Arc<RwLock<()>>,
}

impl Proxy {
    pub(super) fn start(target: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proxy = Self {
            port: listener.local_addr()?.port(),
            connections: Arc::default(),
            gate: Arc::default(),
        };
        let connections = proxy.connections.clone();
        let gate = proxy.gate.clone();
        std::thread::spawn(move || {
            for caller in listener.incoming().flatten().map(Arc::new) {
                let Ok(called) = TcpStream::connect(("127.0.0.1", target)).map(Arc::new) else {
                    continue;
                };
                connections.lock().unwrap().push(Arc::downgrade(&caller));
                for (from, to) in [(caller.clone(), called.clone()), (called, caller)] {
                    let gate = gate.clone();
                    std::thread::spawn(move || forward(&from, &to, &gate));
                }
            }
        });
        Ok(proxy)
    }

    pub(super) fn cut_one(&self, rng: &mut fastrand::Rng) {
        let open: Vec<_> =
            self.connections.lock().unwrap().iter().filter_map(Weak::upgrade).collect();
        if let Some(connection) = rng.choice(open) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub(super) fn go_silent(&self, outage: Duration) {
        let _closed = self.gate.write();
        std::thread::sleep(outage);
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, gate: &RwLock<()>) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        drop(gate.read());
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
