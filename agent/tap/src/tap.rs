//! What live captures and files have in common: frames and the time go in, chunks and ticks come out.

use std::time::Duration;

use overhear_model::chunk::ChunkSink;
use overhear_model::time::Time;

use crate::context::Context;
use crate::packet::{Decoder, Frame};
use crate::tcp::{CAPTURE_SKEW, Flows};
use crate::{Config, Warning};

pub struct Tap<'a> {
    pub context: Context<'a>,
    decoder: Decoder,
    flows: Flows,
    now: Time,
    ticked: Time,
}

impl<'a> Tap<'a> {
    const TICK: Duration = Duration::from_millis(100);
    /// A larger step back is no reordering: files were joined, or the clock was set while one was made.
    const MAX_STEP_BACK: Duration = Duration::from_secs(10);

    /// `memory` is for reassembly.
    pub fn new(config: Config, memory: usize, sink: &'a mut dyn ChunkSink) -> Self {
        Self {
            flows: Flows::new(config.limits.connections, memory),
            context: Context::new(config, sink),
            decoder: Decoder::new(),
            now: Time(0),
            ticked: Time(0),
        }
    }

    pub fn frame(&mut self, frame: &Frame<'_>) {
        self.advance(frame.time);
        let mut cut = frame.bytes.len() < frame.length;
        self.decoder.decode(frame, &mut |segment| {
            cut &= segment.cut;
            self.flows.segment(&segment, &mut self.context);
        });
        if cut {
            self.context.warn(Warning::SnapLength { captured: frame.bytes.len(), length: frame.length });
        }
    }

    /// Lets the capture's time pass.
    pub fn advance(&mut self, time: Time) {
        if self.now.since(time) > Self::MAX_STEP_BACK {
            self.now = time;
            self.ticked = time;
        }
        self.now = self.now.max(time);
        if self.now.since(self.ticked) >= Self::TICK {
            self.ticked = self.now;
            self.flows.expire(self.now, &mut self.context);
            // Younger segments may still wait for their turn.
            self.context.sink.tick(Time(self.now.0.saturating_sub(CAPTURE_SKEW.as_nanos() as u64)));
        }
    }

    /// Yields what is held, closes every connection, and ticks at the capture's last time.
    pub fn finish(mut self) {
        self.flows.close_all(&mut self.context);
        self.context.sink.tick(self.now);
    }
}
