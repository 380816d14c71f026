//! How the time for one call depends on the number of runs that are open.

#![allow(dead_code, unused_imports, reason = "the tests' simulation has more than this needs")]

#[path = "../tests/simulated/crowd.rs"]
mod crowd;
#[path = "../tests/simulated/sim.rs"]
mod sim;

use overhear_model::limits::Limits;
use overhear_runs::Settings;

const ROUNDS: u64 = 5;

fn main() {
    let mut first = None;
    println!("runs at once  µs a call  ratio  wrong parents");
    for users in [1000, 2000, 4000, 8000, 16_000, 32_000] {
        let limits = Limits { memory: 4 << 30, ..Limits::default() };
        let round = |seed| crowd::simulate(users, seed, sim::Sim::with(None, Settings::default(), limits));
        let scores: Vec<_> = (0..ROUNDS).map(round).collect();
        let times = scores.iter().map(|score| score.time.as_secs_f64() * 1e6 / score.calls as f64);
        let best = times.fold(f64::INFINITY, f64::min);
        let wrong: usize = scores.iter().map(|score| score.wrong_parents).sum();
        println!("{users:12}  {best:9.1}  {:5.2}  {wrong:13}", best / *first.get_or_insert(best));
    }
}
