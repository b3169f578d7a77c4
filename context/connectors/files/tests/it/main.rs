//! The source and the sink alone. Tests that need a checkpoint are `microbeat`'s.

mod changes;
mod following;
mod formats;
mod input_dir;
mod sink;
