use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The stream as yielded, with `None` for each byte of a gap.
#[derive(Default)]
struct Stream {
    bytes: Vec<Option<u8>>,
    times: Vec<u64>,
}

impl Stream {
    fn take(&mut self, piece: Piece<'_>) {
        let (Piece::Data { offset, time, .. } | Piece::Gap { offset, time, .. }) = piece;
        assert_eq!(offset, self.bytes.len() as u64);
        assert!(self.times.last().is_none_or(|&last| last <= time.0));
        self.times.push(time.0);
        match piece {
            Piece::Data { bytes, .. } => self.bytes.extend(bytes.iter().copied().map(Some)),
            Piece::Gap { len, .. } => self.bytes.extend((0..len).map(|_| None)),
        }
        assert!(self.bytes.len() as u64 > offset, "an empty piece");
    }
}

fn content(start: usize, len: usize) -> Vec<u8> {
    (start..start + len).map(|at| (at % 251) as u8).collect()
}

#[test]
fn a_segment_in_order_is_not_copied() {
    let (mut reorder, segment, mut seen) = (Reorder::starting_at(7), *b"abc", None);
    reorder.push(7, Time(1), &segment, |piece| {
        if let Piece::Data { bytes, .. } = piece {
            seen = Some(bytes.as_ptr());
        }
    });
    assert_eq!((seen, reorder.position(), reorder.buffered()), (Some(segment.as_ptr()), 10, 0));
}

#[test]
fn held_bytes_take_the_time_of_a_retransmission_but_keep_theirs_after_a_loss() {
    let (mut reorder, mut stream) = (Reorder::default(), Stream::default());
    reorder.push(1, Time(10), b"b", |piece| stream.take(piece));
    assert_eq!(reorder.waiting_since(), Some(Time(10)));
    reorder.push(0, Time(20), b"a", |piece| stream.take(piece));
    reorder.push(3, Time(30), b"d", |piece| stream.take(piece));
    reorder.give_up_before(5, Time(40), |piece| stream.take(piece));
    assert_eq!(stream.bytes, [Some(b'a'), Some(b'b'), None, Some(b'd'), None]);
    assert_eq!(stream.times, [20, 20, 30, 30, 40]);
}

#[test]
fn duplicates_cost_no_memory() {
    let mut reorder = Reorder::default();
    for _ in 0..100 {
        reorder.push(10, Time(0), &[0; 1000], |_| panic!("nothing is in order"));
    }
    assert_eq!(reorder.buffered(), tree_entry::<u64, Held>() + allocation(1000));
}

#[test]
fn a_segment_past_the_last_offset_is_dropped() {
    let mut reorder = Reorder::default();
    reorder.push(u64::MAX - 1, Time(0), b"abc", |_| panic!("nothing is in order"));
    assert_eq!(reorder.buffered(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Random ranges give every order, duplicates, overlaps and losses.
    #[test]
    fn yields_exactly_the_bytes_that_came_in_time(
        steps in vec((0..400usize, 0..60usize, 0..1000u64, prop::bool::weighted(0.03)), 0..60),
    ) {
        let (mut reorder, mut stream) = (Reorder::default(), Stream::default());
        let (mut expected, mut abandoned) = (Vec::new(), 0);
        for (start, len, time, acknowledge) in steps {
            if acknowledge {
                reorder.give_up_before(start as u64, Time(time), |piece| stream.take(piece));
                abandoned = abandoned.max(start);
                expected.resize(expected.len().max(start), None);
            } else {
                let bytes = content(start, len);
                reorder.push(start as u64, Time(time), &bytes, |piece| stream.take(piece));
                for (at, byte) in (start..).zip(bytes).filter(|&(at, _)| at >= abandoned) {
                    expected.resize(expected.len().max(at + 1), None);
                    expected[at] = Some(byte);
                }
            }
            let ready = abandoned + expected[abandoned..].iter().take_while(|byte| byte.is_some()).count();
            prop_assert_eq!(&stream.bytes, &expected[..ready]);
        }
        reorder.give_up(|piece| stream.take(piece));
        prop_assert_eq!(stream.bytes, expected);
        prop_assert_eq!((reorder.buffered(), reorder.waiting_since()), (0, None));
    }
}
