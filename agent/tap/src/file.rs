//! Reads pcap and pcapng, from a file or a pipe.

use std::io::{self, Read};
use std::time::Duration;

use overhear_model::chunk::ChunkSink;
use overhear_model::time::Time;
use pcap_parser::nom::{Err, IResult};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, PcapError, PcapHeader, PcapNGOption, SecretsType};

use crate::packet::{Frame, Link};
use crate::tap::Tap;
use crate::{Config, Warning};

/// Only embedded secrets come near it.
const MAX_RECORD: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
/// Small enough to stay in the processor's cache.
const READ_SIZE: usize = 256 << 10;
const PCAPNG_MAGIC: &[u8] = b"\n\r\r\n";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is empty, not a pcap or pcapng capture")]
    Empty,
    #[error("it is not a pcap or pcapng capture")]
    NotACapture,
    #[error(
        "it is compressed, not a pcap or pcapng capture; pipe it through `{0} -dc` into `overhear read -`"
    )]
    Compressed(&'static str),
    #[error("its link type {0} is unknown; Ethernet, Linux cooked, loopback and raw IP can be read")]
    LinkType(i32),
    #[error("the capture is damaged at byte {0}; the calls before it were read")]
    Damaged(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Yields all of a capture, and ends with a tick at its last time.
///
/// Whatever precedes an error is yielded too, and its connections are closed.
pub fn read(input: impl Read, config: Config, sink: &mut impl ChunkSink) -> Result<(), FileError> {
    let memory = config.limits.source_memory();
    let mut parser = FileParser {
        tap: Tap::new(config, memory, sink),
        format: Format::Unknown,
        interfaces: Vec::new(),
        time: Time(0),
        decoded: false,
        unknown_link: None,
    };
    let result = parser.run(input);
    parser.tap.finish();
    match parser.unknown_link {
        Some(number) if !parser.decoded => Err(FileError::LinkType(number)),
        _ => result,
    }
}

struct FileParser<'a> {
    tap: Tap<'a>,
    format: Format,
    /// Of the current section.
    interfaces: Vec<Interface>,
    /// Of the last packet.
    time: Time,
    decoded: bool,
    unknown_link: Option<i32>,
}

enum Format {
    Unknown,
    Pcap(PcapHeader, Link),
    Pcapng { big_endian: bool },
}

struct Interface {
    link_type: i32,
    ticks_per_second: u64,
    offset_seconds: i64,
    drops: u64,
}

/// Why a record was not read.
enum Stop {
    Incomplete,
    Malformed,
    Refused(FileError),
}

impl FileParser<'_> {
    fn run(&mut self, mut input: impl Read) -> Result<(), FileError> {
        let mut buffer = vec![0; READ_SIZE];
        let (mut start, mut end, mut offset) = (0, 0, 0);
        loop {
            match self.record(&buffer[start..end]) {
                Ok(rest) => {
                    offset += (end - start - rest) as u64;
                    start = end - rest;
                    continue;
                }
                Err(Stop::Incomplete) if end - start < MAX_RECORD => {}
                Err(Stop::Refused(error)) => return Err(error),
                Err(_) if offset == 0 => return Err(not_a_capture(&buffer)),
                Err(_) => return Err(FileError::Damaged(offset)),
            }
            buffer.copy_within(start..end, 0);
            end -= start;
            start = 0;
            if end == buffer.len() {
                buffer.resize(2 * end, 0);
            }
            match input.read(&mut buffer[end..]) {
                Ok(0) => break,
                Ok(len) => end += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        match (offset, end) {
            (0, 0) => return Err(FileError::Empty),
            (0, 1..4) => return Err(FileError::NotACapture),
            (_, 0) => {}
            _ => self.tap.context.warn(Warning::Truncated { offset }),
        }
        Ok(())
    }

    /// Takes one record, and returns how many bytes follow it.
    fn record(&mut self, bytes: &[u8]) -> Result<usize, Stop> {
        let rest = match &self.format {
            Format::Unknown if bytes.starts_with(PCAPNG_MAGIC) => {
                self.format = Format::Pcapng { big_endian: false };
                bytes
            }
            Format::Unknown => {
                let (rest, header) = parsed(pcap_parser::parse_pcap_header(bytes))?;
                // The upper bits describe the frame check sequence.
                let number = header.network.0 & 0xffff;
                let link = Link::new(number).ok_or(Stop::Refused(FileError::LinkType(number)))?;
                self.format = Format::Pcap(header, link);
                rest
            }
            Format::Pcap(header, link) => {
                let (rest, packet) = parsed(match header {
                    _ if header.is_modified_format() => pcap_parser::parse_pcap_frame_modified(bytes),
                    _ if header.is_bigendian() => pcap_parser::parse_pcap_frame_be(bytes),
                    _ => pcap_parser::parse_pcap_frame(bytes),
                })?;
                let nanos =
                    u64::from(packet.ts_usec) * if header.is_nanosecond_precision() { 1 } else { 1000 };
                let time = Time(nanos) + Duration::from_secs(packet.ts_sec.into());
                self.tap.frame(&Frame {
                    link: *link,
                    time,
                    bytes: packet.data,
                    length: packet.origlen as usize,
                });
                rest
            }
            &Format::Pcapng { big_endian } => {
                // The library takes 12 from the length of Apple's process blocks unchecked.
                let number = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
                if bytes.get(4..).and_then(<[u8]>::first_chunk).is_some_and(|len| number(*len) < 12) {
                    return Err(Stop::Malformed);
                }
                let parse =
                    if big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
                let (rest, block) = parsed(parse(bytes))?;
                self.block(block, big_endian).ok_or(Stop::Malformed)?;
                rest
            }
        };
        Ok(rest.len())
    }

    fn block(&mut self, block: Block<'_>, big_endian: bool) -> Option<()> {
        const TIME_OFFSET: u16 = 14;
        const DROPS: [u16; 2] = [5, 7];
        match block {
            Block::SectionHeader(section) => {
                self.format = Format::Pcapng { big_endian: section.big_endian() };
                self.interfaces.clear();
            }
            Block::InterfaceDescription(_) if self.interfaces.len() == MAX_INTERFACES => return None,
            Block::InterfaceDescription(interface) => {
                let base: u64 = if interface.if_tsresol & 0x80 == 0 { 10 } else { 2 };
                self.interfaces.push(Interface {
                    link_type: interface.linktype.0,
                    ticks_per_second: base.checked_pow((interface.if_tsresol & 0x7f).into())?,
                    offset_seconds: option(&interface.options, TIME_OFFSET, big_endian).cast_signed(),
                    drops: 0,
                });
            }
            Block::EnhancedPacket(packet) => {
                let interface = self.interfaces.get(packet.if_id as usize)?;
                self.time = interface.time(u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low));
                self.packet(interface.link_type, &packet);
            }
            Block::SimplePacket(packet) => self.packet(self.interfaces.first()?.link_type, &packet),
            Block::InterfaceStatistics(statistics) => {
                let interface = self.interfaces.get_mut(statistics.if_id as usize)?;
                let [device, kernel] = DROPS.map(|code| option(&statistics.options, code, big_endian));
                let drops = device.saturating_add(kernel).max(interface.drops);
                self.tap.context.count_drops(drops - std::mem::replace(&mut interface.drops, drops));
            }
            Block::DecryptionSecrets(secrets) if secrets.secrets_type == SecretsType::TlsKeyLog => {
                self.tap.context.config.keys.add(secrets.data.get(..secrets.secrets_len as usize)?);
            }
            _ => {}
        }
        Some(())
    }

    fn packet(&mut self, link_type: i32, packet: &impl PcapNGPacketBlock) {
        let Some(link) = Link::new(link_type) else {
            self.unknown_link = Some(link_type);
            return self.tap.context.warn(Warning::LinkType(link_type));
        };
        self.decoded = true;
        let (bytes, length) = (packet.packet_data(), packet.orig_len() as usize);
        self.tap.frame(&Frame { link, time: self.time, bytes, length });
    }
}

impl Interface {
    fn time(&self, ticks: u64) -> Time {
        const NANOS: i128 = 1_000_000_000;
        let nanos = i128::from(ticks) * NANOS / i128::from(self.ticks_per_second);
        Time((nanos + i128::from(self.offset_seconds) * NANOS).clamp(0, u64::MAX.into()) as u64)
    }
}

/// Drops the parser's error, which quotes the input.
fn parsed<'a, T>(result: IResult<&'a [u8], T, PcapError<&[u8]>>) -> Result<(&'a [u8], T), Stop> {
    result
        .map_err(|error| if matches!(error, Err::Incomplete(_)) { Stop::Incomplete } else { Stop::Malformed })
}

/// A 64-bit option, or zero.
fn option(options: &[PcapNGOption<'_>], code: u16, big_endian: bool) -> u64 {
    let value =
        options.iter().find(|option| option.code.0 == code).and_then(|option| option.as_u64_le().ok());
    value.map_or(0, |value| if big_endian { value.swap_bytes() } else { value })
}

fn not_a_capture(bytes: &[u8]) -> FileError {
    match bytes {
        [0x1f, 0x8b, ..] => FileError::Compressed("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => FileError::Compressed("zstd"),
        _ => FileError::NotACapture,
    }
}
