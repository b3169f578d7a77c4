//! microbeat's side of `cargo xtask bench`. Each mode prints one line of `name=value` figures.

mod digest;
mod files;

use std::path::Path;

use microbeat::prelude::*;

const SECOND: Duration = Duration::from_secs(1);

fn conf() -> StreamingConf {
    StreamingConf::new().workers(2)
}

fn main() -> Result<(), BoxError> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let figures = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["json-loop", dir] => files::json_loop(Path::new(dir)),
        [mode, dir] => files::run(mode, Path::new(dir)),
        _ => Err("this is run by `cargo xtask bench`".into()),
    };
    println!("{}", figures?);
    Ok(())
}
