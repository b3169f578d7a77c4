use std::time::Duration;

use crate::error::{BoxError, Flow};
use crate::state::Changes;

/// Data that operators read but that comes from no source, such as a table that is reloaded.
///
/// Each process has one copy. Only the leader changes it, and only between batches.
pub(crate) trait SideInput: Send + Sync + 'static {
    /// How much batch time passes between loads.
    fn period(&self) -> Duration;

    fn is_loaded(&self) -> bool;

    /// Replaces the content from the outside world. On an error the content stays.
    fn load(&self) -> Flow;

    /// The content, for the checkpoint and for other processes.
    fn encode(&self) -> Result<Changes, BoxError>;

    /// Replaces the content with what `encode` gave.
    fn install(&self, content: &Changes) -> Flow;
}
