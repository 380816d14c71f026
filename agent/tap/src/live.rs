//! Captures from an interface, through libpcap.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use overhear_model::chunk::ChunkSink;
use overhear_model::clock::{SteadyClock, WallStamps};
use overhear_model::limits::Limits;
use overhear_model::time::Time;
use pcap::{Active, Capture, Precision};

use crate::Config;
use crate::packet::{Frame, Link};
use crate::tap::Tap;

/// The kernel hands packets over in blocks, at the latest after this long. Sooner would name more short-lived
/// processes, but the default buffer has only 64 blocks, and these must outlast a stall of the reader.
const BLOCK_MS: u8 = 30;
/// When nothing came for this long, no block is still being filled.
const QUIET_MS: u8 = 150;
const BATCH: usize = 4096;
/// How often the kernel is asked how many packets it has dropped.
const DROPS_INTERVAL: Duration = Duration::from_secs(1);

/// An open capture. Reading it needs no privileges.
pub struct Live {
    capture: Capture<Active>,
    link: Link,
    clock: SteadyClock,
    stamps: WallStamps,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LiveError {
    #[error("capturing needs CAP_NET_RAW; use sudo, or `setcap cap_net_raw=ep` on a copy of overhear")]
    Permission,
    #[error("there is no interface {0:?}; `ip link` lists them, and `any` stands for all")]
    NoInterface(String),
    #[error("cannot capture on {interface:?}: {cause}")]
    Open { interface: String, cause: String },
    #[error("the link type {0} is unknown; try `-i any`")]
    LinkType(i32),
    #[error("the filter {filter:?} is wrong: {cause}")]
    Filter { filter: String, cause: String },
    #[error("the capture failed: {0}")]
    Read(String),
}

impl Live {
    /// Starts to capture. `filter` is in tcpdump's language, and runs in the kernel.
    pub fn open(interface: &str, filter: &str, limits: &Limits) -> Result<Self, LiveError> {
        if interface != "any" && nix::net::if_::if_nametoindex(interface).is_err() {
            return Err(LiveError::NoInterface(interface.to_owned()));
        }
        let failed = |error| match cause(error) {
            cause if cause.contains("not permitted") || cause.contains("permission") => LiveError::Permission,
            cause => LiveError::Open { interface: interface.to_owned(), cause },
        };
        let clock = SteadyClock::system();
        let stamps = WallStamps::new(clock.now());
        let mut capture = Capture::from_device(interface)
            .map_err(failed)?
            // A mirror port's frames are addressed to others.
            .promisc(interface != "any")
            .buffer_size(i32::try_from(limits.source_memory() / 2).unwrap_or(1 << 30))
            .precision(Precision::Nano)
            .timeout(BLOCK_MS.into())
            .open()
            .and_then(Capture::setnonblock)
            .map_err(failed)?;
        capture
            .filter(filter, true)
            .map_err(|error| LiveError::Filter { filter: filter.to_owned(), cause: cause(error) })?;
        if interface == "lo" {
            ignore_outgoing(&capture);
        }
        let number = capture.get_datalink().0;
        Ok(Self { capture, link: Link::new(number).ok_or(LiveError::LinkType(number))?, clock, stamps })
    }

    /// Yields what is captured until `stop` is readable, then closes every connection and ticks a last time.
    pub fn run(
        mut self,
        config: Config,
        stop: BorrowedFd<'_>,
        sink: &mut impl ChunkSink,
    ) -> Result<(), LiveError> {
        let memory = config.limits.source_memory() / 2;
        let mut tap = Tap::new(config, memory, sink);
        let result = self.pump(&mut tap, stop);
        tap.finish();
        result.map_err(|error| LiveError::Read(cause(error)))
    }

    fn pump(&mut self, tap: &mut Tap<'_>, stop: BorrowedFd<'_>) -> Result<(), pcap::Error> {
        let mut stopped_at = None;
        let mut drops_counted_at = Time(0);
        let mut drops = 0u32;
        // What was sent before the stop is still read.
        while stopped_at.is_none_or(|stopped_at| self.stamps.reached() < stopped_at) {
            let before_wait = self.clock.now();
            let mut sources = [self.capture.as_fd(), stop].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let quiet = poll(&mut sources[..if stopped_at.is_some() { 1 } else { 2 }], QUIET_MS) == Ok(0);
            let now = self.clock.now();
            if sources[1].any() == Some(true) {
                stopped_at.get_or_insert(now);
            }
            if let Some(step) = self.clock.poll_step() {
                tap.context.sink.clock_step(step);
            }
            let count = self.capture.dispatch(Some(BATCH), |packet| {
                // With nanosecond precision, `tv_usec` holds nanoseconds.
                let ts = packet.header.ts;
                let stamp = Time(ts.tv_usec as u64) + Duration::from_secs(ts.tv_sec as u64);
                let time = self.stamps.steady(stamp, &mut self.clock);
                tap.frame(&Frame {
                    link: self.link,
                    time,
                    bytes: packet.data,
                    length: packet.header.len as usize,
                });
            })?;
            if quiet && count == 0 {
                self.stamps.advance(before_wait);
                tap.advance(before_wait);
            }
            if stopped_at.is_some() || now.since(drops_counted_at) >= DROPS_INTERVAL {
                let total = self.capture.stats()?.dropped;
                tap.context.count_drops(total.wrapping_sub(drops).into());
                drops = total;
                drops_counted_at = now;
            }
        }
        Ok(())
    }
}

impl AsFd for Live {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.capture.as_fd()
    }
}

/// Loopback shows each packet twice. libpcap discards one, but only after its sender paid for the copy.
#[allow(unsafe_code)]
fn ignore_outgoing(capture: &Capture<Active>) {
    let (on, len): (libc::c_int, _) = (1, size_of::<libc::c_int>() as libc::socklen_t);
    let (level, name) = (libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING);
    // SAFETY: the pointer and length describe `on`, which outlives the call. A failure only costs speed.
    unsafe { libc::setsockopt(capture.as_raw_fd(), level, name, (&raw const on).cast(), len) };
}

fn cause(error: pcap::Error) -> String {
    match error {
        pcap::Error::PcapError(message) => message,
        error => error.to_string(),
    }
}
