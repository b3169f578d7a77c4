//! The dashboard: a listener keeps a bounded model of the job, and a small server shows it.

mod metrics;
mod model;
mod routes;
mod server;
mod verdict;

pub(crate) use server::Dashboard;
