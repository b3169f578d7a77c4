//! The source and the sink alone. Tests that need a checkpoint are `microbeat`'s.

mod changes;
mod compression;
mod following;
mod formats;
mod identity;
mod input_dir;
mod sink;
