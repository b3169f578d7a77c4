//! Each connector alone. Tests that need a stop or a checkpoint are `microbeat`'s.

mod channels;
mod rate;
mod sockets;
mod timeouts;
