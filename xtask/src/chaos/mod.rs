//! Mistreats the real examples while they are fed, and checks that their output is exact.

mod example;
mod feeder;
mod logs;
mod proxy;
mod workload;

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use crate::error::Result;
use crate::process::{Run, Running, free_ports, fresh_secret, peers, wait_for};
use example::Example;
use proxy::Proxy;
use workload::Workload;

const FAILURE_TIMEOUT: Duration = Duration::from_secs(1);
const PROCESSES: usize = 3;

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    CutConnection,
    SilenceNetwork,
}

const FAULTS: [Fault; 4] =
    [Fault::Kill, Fault::Freeze, Fault::CutConnection, Fault::SilenceNetwork];

pub(crate) fn run(args: &[&str]) -> Result {
    let kills: usize = match args.first() {
        Some(kills) => kills.parse()?,
        None => 200,
    };
    let seed = match args.get(1) {
        Some(seed) => seed.parse()?,
        None => fastrand::u64(..),
    };
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);

    let kills_each = kills.div_ceil(Example::ALL.len());
    for example in Example::ALL {
        let verdict = kill_repeatedly(example, kills_each, &mut rng)?;
        println!("{}: {kills_each} kills, {verdict}", example.name());
    }
    let verdict = disrupt_cluster(kills_each, &mut rng)?;
    println!("{PROCESSES} processes: {kills_each} faults, {verdict}");
    Ok(())
}

fn kill_repeatedly(example: Example, kills: usize, rng: &mut Rng) -> Result<String> {
    let program = crate::examples::build(example.name())?;
    let workload = Workload::start(example, rng.fork())?;
    for _ in 0..kills {
        let workers = rng.usize(1..4).to_string();
        let mut job = workload.command(&program).args(["--workers", &workers]).start()?;
        sleep(Duration::from_micros(rng.u64(..250_000)));
        job.check_alive()?;
        job.kill()?;
    }
    workload.check(&program)
}

fn disrupt_cluster(faults: usize, rng: &mut Rng) -> Result<String> {
    let program = crate::examples::build(Example::Stateful.name())?;
    let workload = Workload::start(Example::Stateful, rng.fork())?;
    let ports = free_ports(PROCESSES);
    let proxies = ports.iter().map(|&port| Proxy::start(port)).collect::<Result<Vec<_>>>()?;
    let secret = fresh_secret();
    let start_member = |index: usize| {
        // A process listens at its own port, and reaches the others through their proxies.
        let mut known_ports: Vec<_> = proxies.iter().map(|proxy| proxy.port).collect();
        known_ports[index] = ports[index];
        workload
            .command(&program)
            .args(["--workers", "1"])
            .args(["--peers", &peers(&known_ports), "--process", &index.to_string()])
            .args(["--failure-timeout", &format!("{FAILURE_TIMEOUT:?}")])
            .env("MICROBEAT_SECRET", &secret)
            .start()
    };
    let mut members = (0..PROCESSES).map(start_member).collect::<Result<Vec<_>>>()?;

    for fault in FAULTS.iter().cycle().take(faults) {
        wait_for_progress(&workload, &mut members, rng)?;
        let victim = rng.usize(..PROCESSES);
        let outage = FAILURE_TIMEOUT.mul_f64(rng.f64() * 2.5);
        // No process connects to the last one, so its proxy carries nothing.
        let proxy = &proxies[victim % (PROCESSES - 1)];
        match fault {
            Fault::Kill => {
                members[victim].kill()?;
                members[victim] = start_member(victim)?;
            }
            Fault::Freeze => {
                members[victim].signal(Signal::STOP)?;
                sleep(outage);
                members[victim].signal(Signal::CONT)?;
            }
            Fault::CutConnection => proxy.cut_one(rng),
            Fault::SilenceNetwork => proxy.go_silent(outage),
        }
    }

    wait_for_progress(&workload, &mut members, rng)?;
    members[rng.usize(..PROCESSES)].signal(Signal::TERM)?;
    for member in members {
        member.finish()?;
    }
    workload.check(&program)
}

/// Waits for three more batches, and then for a random moment in a later one.
fn wait_for_progress(workload: &Workload, members: &mut [Running], rng: &mut Rng) -> Result {
    let before = workload.batches()?.len();
    wait_for("the cluster to go on", || {
        for member in members.iter_mut() {
            member.check_alive()?;
        }
        Ok(workload.batches()?.len() >= before + 3)
    })?;
    sleep(Duration::from_micros(rng.u64(..100_000)));
    Ok(())
}
