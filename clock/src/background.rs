use std::io;
use std::thread::{self, JoinHandle};

use crate::Interrupt;

/// A thread that is interrupted and joined when this is dropped.
///
/// ```
/// use microbeat_clock::Background;
/// use std::time::Duration;
///
/// let heart = Background::spawn("heart", |stop| {
///     while !stop.is_raised() {
///         stop.park(Duration::from_secs(60));
///     }
/// })?;
/// drop(heart); // Returns at once.
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Background {
    stop: Interrupt,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// Starts `work`, which must return soon after its interrupt is raised.
    pub fn spawn(name: &str, work: impl FnOnce(&Interrupt) + Send + 'static) -> io::Result<Self> {
        let stop = Interrupt::new();
        let shared = stop.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&shared))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.raise();
        if let Some(thread) = self.thread.take() {
            // The panic hook has already reported a panic.
            let _ = thread.join();
        }
    }
}
