//! Joins orders with their payments, and counts those that were not paid in time.

use microbeat::{prelude::*, rfc3339};
use microbeat_examples::{Place, duration, run};
use serde::Deserialize;

const ORDERS: &[&str] = &[
    "{\"time\":\"2024-05-01T10:05:00Z\",\"order\":1,\"country\":\"DE\"}\n",
    "{\"time\":\"2024-05-01T10:20:00Z\",\"order\":2,\"country\":\"DE\"}\n",
    "{\"time\":\"2024-05-01T11:30:00Z\",\"order\":3,\"country\":\"FR\"}\n",
];
const PAYMENTS: &[&str] = &[
    "{\"time\":\"2024-05-01T10:07:00Z\",\"order\":1}\n",
    "{\"time\":\"2024-05-01T10:50:00Z\",\"order\":2}\n",
    "{\"time\":\"2024-05-01T11:31:00Z\",\"order\":3}\n",
];

/// Shows each window's start, a country, and how many of its orders were paid and unpaid
#[derive(clap::Args)]
struct Args {
    /// JSON Lines with `time`, `order` and `country`: a directory, a glob pattern or
    /// kafka://BROKERS/TOPIC [default: built-in samples]
    #[arg(requires = "payments")]
    orders: Option<Place>,
    /// The same, with `time` and `order`
    payments: Option<Place>,
    /// How long after an order its payment may be
    #[arg(long, value_name = "D", default_value = "15m", value_parser = duration)]
    within: Duration,
    /// The length of the windows
    #[arg(long, value_name = "D", default_value = "1h", value_parser = duration)]
    window: Duration,
    /// How far behind the latest record of its file or partition another may arrive
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    lateness: Duration,
}

#[derive(Clone, Debug, Deserialize)]
struct Order {
    #[serde(with = "rfc3339")]
    time: Time,
    order: i64,
    country: Text,
}

#[derive(Clone, Debug, Deserialize)]
struct Payment {
    #[serde(with = "rfc3339")]
    time: Time,
    order: i64,
}

fn main() -> std::process::ExitCode {
    run("unpaid_orders", |ssc, args: Args| {
        let orders = ssc
            .json_or(args.orders, ORDERS)?
            .named("orders")
            .event_time(|order: &Order| order.time, args.lateness)
            .map(|order| (order.order, order.country));
        let payments = ssc
            .json_or(args.payments, PAYMENTS)?
            .named("payments")
            .event_time(|payment: &Payment| payment.time, args.lateness)
            .map(|payment| (payment.order, ()));
        let counts = orders
            .left_outer_join_within(&payments, Within::after(args.within))
            .events()
            // An order that is paid twice makes two pairs, both with the order's time.
            .dedup_within(Duration::ZERO)
            .events()
            .map(|(_, (country, payment))| match payment {
                Some(()) => (country, (1_u64, 0)),
                None => (country, (0, 1_u64)),
            })
            .reduce_by_key(EventWindows::tumbling(args.window), |a, b| (a.0 + b.0, a.1 + b.1))
            .map(|(window, country, (paid, unpaid))| {
                (window.start.rfc3339().to_string(), country, paid, unpaid)
            });
        ssc.show(&counts);
        Ok(())
    })
}
