//! What effects cost a busy web server with a database, which calls no model.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use overhear_tests::{Mock, Observer, Process, Session, conda, free_port, json, system_python, wrap};

use crate::table::{Samples, print_head, print_row};
use crate::{Args, usage};

const CASE: &str = "server/redis";
const CONNECTIONS: usize = 8;
const REQUESTS_PER_SLICE: usize = 800;
const SLICES: usize = 16;
/// Two processes of one program differ in speed by more than is to be measured, so many pairs are compared.
const PAIRS_PER_ROUND: u32 = 10;

/// The folder with Redis, if the case is selected. This needs the network.
pub fn install(args: &Args) -> Result<Option<PathBuf>> {
    args.selects(CASE).then(|| conda("redis", &["redis-server=8"])).transpose()
}

/// Returns whether nothing was exported.
pub fn measure(args: &Args, redis: &Path) -> Result<bool> {
    let port = free_port()?.to_string();
    let mut database = Command::new(redis.join("bin/redis-server"));
    let mut database = Process::start(database.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]))?;
    database.wait_for("Ready to accept")?;
    let payments = Mock::start(json!([]))?;
    let mut program = system_python(&payments, "bench/shop.py");
    program.args([port, payments.address().port().to_string()]).env("PYTHONHASHSEED", "0");
    let mut command = Command::new("setarch");
    wrap(command.arg("--addr-no-randomize"), &program);

    let [mut plain, mut added, mut added_in_all] = <[Samples; 3]>::default();
    let mut own: [Samples; 2] = Default::default();
    let mut exported = 0;
    for pair in 0..args.rounds * PAIRS_PER_ROUND {
        // The kernel runs the programs of two overhears in the order of their starts, so that changes too.
        let mut flags: [&[&str]; 2] = [&["--no-effects"], &[]];
        flags.rotate_left(pair as usize % 2);
        let mut shops = [Shop::start(&command, flags[0])?, Shop::start(&command, flags[1])?];
        shops.rotate_left(pair as usize % 2);
        let own_pids = shops.each_ref().map(|shop| shop.run.own_pids());
        usage::settle(&own_pids.concat())?;
        let own_before = own_pids.each_ref().map(|pids| usage::cpu(pids));
        let mut without = Samples::default();
        let mut ratio = Samples::default();
        for slice in 0..SLICES {
            let mut cpu = [0.0; 2];
            // Each goes first every other time.
            for side in [slice % 2, 1 - slice % 2] {
                cpu[side] = shops[side].load()?;
            }
            without.push(cpu[0]);
            ratio.push(cpu[1] / cpu[0]);
        }
        usage::settle(&own_pids.concat())?;
        let requests = (SLICES * REQUESTS_PER_SLICE) as f64;
        let own_cpu = [0, 1].map(|side| (usage::cpu(&own_pids[side]) - own_before[side]) * 1e3 / requests);
        own.iter_mut().zip(own_cpu).for_each(|(samples, cpu)| samples.push(cpu));
        let server = without.median();
        plain.push(server);
        added.push((ratio.median() - 1.0) * 100.0);
        added_in_all.push(((server * ratio.median() + own_cpu[1]) / (server + own_cpu[0]) - 1.0) * 100.0);
        for shop in shops {
            shop.run.signal(nix::libc::SIGTERM);
            exported += shop.run.finish()?.spans.len();
        }
    }

    print_head("A web server that calls no model", ["Case", "Figure", "Value"]);
    for (figure, value) in [
        ("The server's CPU under `--no-effects`, µs a request", plain.to_string()),
        ("Added to it by effects, % (95% interval)", added.median_with_interval()),
        ("overhear's CPU under `--no-effects`, µs a request", own[0].to_string()),
        ("overhear's CPU with effects, µs a request", own[1].to_string()),
        ("Added to both together, % (95% interval)", added_in_all.median_with_interval()),
        ("Spans exported", exported.to_string()),
    ] {
        print_row([CASE, figure, &value]);
    }
    Ok(exported == 0)
}

/// The server under `overhear run`, and the connections of its load.
struct Shop {
    run: Session,
    pid: u32,
    connections: Vec<TcpStream>,
}

impl Shop {
    /// Returns with everything warm.
    fn start(server: &Command, flags: &[&str]) -> Result<Self> {
        let mut run = Observer::new().args(["--quiet"]).args(flags).spawn(server)?;
        run.wait_for("started.")?;
        let output = run.stdout();
        let mut words = output.split(' ');
        let pid = words.next().context("no pid")?.parse()?;
        let port: u16 = words.next().context("no port")?.parse()?;
        let connections = (0..CONNECTIONS).map(|_| TcpStream::connect(("127.0.0.1", port)));
        let mut shop = Self { run, pid, connections: connections.collect::<Result<_, _>>()? };
        shop.load()?;
        Ok(shop)
    }

    /// Sends one slice of requests, and returns the server's CPU microseconds for each.
    fn load(&mut self) -> Result<f64> {
        let mut response = [0; "HTTP/1.1 200 OK\r\ncontent-length: 200\r\n\r\n".len() + 200];
        let before = usage::cpu(&[self.pid]);
        for item in 0..REQUESTS_PER_SLICE / CONNECTIONS {
            let request = format!("GET /items/{item} HTTP/1.1\r\nhost: shop.example\r\naccept: */*\r\n\r\n");
            self.connections
                .iter_mut()
                .try_for_each(|connection| connection.write_all(request.as_bytes()))?;
            self.connections.iter_mut().try_for_each(|connection| connection.read_exact(&mut response))?;
        }
        Ok((usage::cpu(&[self.pid]) - before) * 1e3 / REQUESTS_PER_SLICE as f64)
    }
}
