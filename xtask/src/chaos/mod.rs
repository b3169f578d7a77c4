//! Mistreats the real examples while they are fed, and checks that their output is exact.

mod proxy;
mod workload;

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::error::Result;
use crate::process::{Run, free_ports, fresh_secret, peers, wait_for};
use proxy::Proxy;
use workload::{Example, Workload};

const FAILURE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn run(args: &[&str]) -> Result {
    let kills: usize = args.first().map_or(Ok(200), |kills| kills.parse())?;
    let seed = args.get(1).map_or(Ok(fastrand::u64(..)), |seed| seed.parse())?;
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    for example in Example::ALL {
        let (program, kills) =
            (crate::examples::build(example.name())?, kills.div_ceil(Example::ALL.len()));
        let workload = Workload::start(example, rng.fork())?;
        for _ in 0..kills {
            let mut job = workload
                .command(&program)
                .args(["--workers", &rng.usize(1..4).to_string()])
                .start()?;
            sleep(Duration::from_micros(rng.u64(..250_000)));
            job.check_alive()?;
        }
        println!("{}: {kills} kills, {}", example.name(), workload.check(&program)?);
    }
    let (program, faults) = (crate::examples::build(Example::Stateful.name())?, kills.div_ceil(5));
    println!("3 processes: {faults} faults, {}", torment_cluster(&program, faults, &mut rng)?);
    Ok(())
}

fn torment_cluster(program: &Path, faults: usize, rng: &mut Rng) -> Result<String> {
    let (workload, ports, secret) =
        (Workload::start(Example::Stateful, rng.fork())?, free_ports(3), fresh_secret());
    let proxies = ports.iter().map(|&port| Proxy::start(port)).collect::<Result<Vec<_>>>()?;
    let member = |index: usize| -> Command {
        // It listens at its own port, and reaches the others through their proxies.
        let seen: Vec<_> = (0..3)
            .map(|other| if other == index { ports[other] } else { proxies[other].port })
            .collect();
        let mut command = workload.command(program);
        command.args(["--workers", "1", "--peers", &peers(&seen), "--process", &index.to_string()]);
        command
            .args(["--failure-timeout", &format!("{FAILURE_TIMEOUT:?}")])
            .env("MICROBEAT_SECRET", &secret);
        command
    };
    let mut members = (0..3).map(|index| member(index).start()).collect::<Result<Vec<_>>>()?;
    for fault in 0..=faults {
        let before = workload.batches()?.len();
        wait_for("the cluster to go on", || {
            members.iter_mut().try_for_each(|member| member.check_alive())?;
            Ok(workload.batches()?.len() > before + 2)
        })?;
        sleep(Duration::from_micros(rng.u64(..100_000)));
        let (victim, outage) = (rng.usize(..3), FAILURE_TIMEOUT.mul_f64(rng.f64() * 2.5));
        match fault % 4 {
            _ if fault == faults => members[victim].signal(Signal::TERM)?,
            0 => {
                members[victim].child.kill()?;
                members[victim].child.wait()?;
                members[victim] = member(victim).start()?;
            }
            1 => {
                members[victim].signal(Signal::STOP)?;
                sleep(outage);
                members[victim].signal(Signal::CONT)?;
            }
            // Nobody calls the last process.
            2 => proxies[victim % 2].cut_one(rng),
            _ => proxies[victim % 2].go_silent(outage),
        }
    }
    members.into_iter().try_for_each(|member| member.finish())?;
    workload.check(program)
}
