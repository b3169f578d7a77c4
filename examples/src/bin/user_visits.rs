//! Groups page views into visits, which end when a user has been idle for a while.

use microbeat::prelude::*;
use microbeat_examples::{Place, duration, run};
use serde::{Deserialize, Serialize};

const SAMPLES: &[&str] = &[
    "{\"user\":\"u1\",\"page\":\"/\"}\n{\"user\":\"u2\",\"page\":\"/docs\"}\n",
    "{\"user\":\"u1\",\"page\":\"/pricing\"}\n",
    "",
    "",
];

/// For JSON Lines with `user` and `page`, shows each visit that ends: user, pages seen, last page
#[derive(clap::Args)]
struct Args {
    /// A directory, a glob pattern or kafka://BROKERS/TOPIC [default: built-in samples]
    dir: Option<Place>,
    /// How long a user must be idle [default: the batch interval]
    #[arg(long, value_name = "D", value_parser = duration)]
    idle: Option<Duration>,
}

#[derive(Clone, Deserialize)]
struct View {
    user: Text,
    page: Text,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Visit {
    pages: u64,
    last_page: Text,
}

fn main() -> std::process::ExitCode {
    run("user_visits", |ssc, args: Args| {
        let ended = ssc
            .json_or(args.dir, SAMPLES)?
            .map(|view: View| (view.user, view.page))
            .map_with_state(|user, page, state: &mut State<Visit>| match page {
                Some(last_page) => {
                    let pages = state.get_or_default().pages + 1;
                    state.update(Visit { pages, last_page });
                    None
                }
                None => state.remove().map(|visit| (user.clone(), visit.pages, visit.last_page)),
            })
            .timeout(args.idle.unwrap_or(ssc.batch_interval()));
        ssc.show(&ended);
        Ok(())
    })
}
