//! The parts of an ELF file that the analyses read.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use gimli::UnwindSection;
use memchr::memmem;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

use crate::code::{Arch, References};

/// A 64-bit executable or shared library, seen at the addresses it was linked for.
pub struct Image<'a> {
    pub arch: Arch,
    /// Whether it is always loaded at those addresses, so that code can hold them as constants.
    pub fixed: bool,
    pub references: References,
    bytes: &'a [u8],
    segments: Vec<Segment<'a>>,
    sections: SectionTable<'a, FileHeader64<Le>>,
    unwind: Option<Unwind<'a>>,
}

/// Bytes of the file, and the address at which they are loaded.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub address: u64,
}

impl<'a> Image<'a> {
    /// `None` unless it is a well-formed program for `arch`.
    pub fn parse(arch: Arch, bytes: &'a [u8]) -> Option<Self> {
        let header = native_header(arch, bytes)?;
        if !matches!(header.e_type(Le), elf::ET_EXEC | elf::ET_DYN) {
            return None;
        }
        let headers = header.program_headers(Le, bytes).ok().filter(|all| all.len() <= MAX_HEADERS)?;
        let mut segments = Vec::new();
        for header in headers.iter().filter(|header| header.p_type(Le) == elf::PT_LOAD) {
            let region = Region { address: header.p_vaddr(Le), bytes: header.data(Le, bytes).ok()? };
            // From here on, adding an offset or a displacement to an address cannot overflow.
            if region.address > MAX_ADDRESS {
                return None;
            }
            segments.push(Segment { region, offset: header.p_offset(Le), flags: header.p_flags(Le) });
        }
        // The loader ignores sections, so a program runs without them.
        let sections = header.sections(Le, bytes).unwrap_or_default();
        let fixed = header.e_type(Le) == elf::ET_EXEC;
        let mut image =
            Self { arch, fixed, references: References::default(), bytes, segments, sections, unwind: None };
        image.unwind = headers
            .iter()
            .find(|header| header.p_type(Le) == elf::PT_GNU_EH_FRAME)
            .and_then(|header| Unwind::parse(&image, header.p_vaddr(Le)));
        Some(image)
    }

    /// From `address` to the end of its segment.
    pub fn data_at(&self, address: u64) -> Option<&'a [u8]> {
        self.segments.iter().find_map(|segment| segment.region.from(address))
    }

    /// From `address` to the end of its segment, if that is executable.
    pub fn code_at(&self, address: u64) -> Option<&'a [u8]> {
        self.segments_with(elf::PF_X).find_map(|segment| segment.region.from(address))
    }

    /// Where in the file the instruction at `address` is.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.segments_with(elf::PF_X).find(|segment| segment.region.from(address).is_some())?;
        Some(segment.offset + (address - segment.region.address))
    }

    /// The machine code. Sections, where the file has them, spare us compiled scripts.
    pub fn code(&self) -> Vec<Region<'a>> {
        let code =
            self.sections_where(|_, section| section.sh_flags(Le) & u64::from(elf::SHF_EXECINSTR) != 0);
        self.or_segments(code, |flags| flags & elf::PF_X != 0)
    }

    /// Where string literals are. Sections spare us code, GPU kernels and bundled scripts.
    pub fn constants(&self) -> Vec<Region<'a>> {
        self.or_segments(self.sections_where(|name, _| name == b".rodata"), |flags| flags & elf::PF_W == 0)
    }

    /// Everything that is loaded.
    pub fn loaded(&self) -> Vec<Region<'a>> {
        self.or_segments(Vec::new(), |_| true)
    }

    /// Whether `text` stands among the constants.
    pub fn mentions(&self, text: &str) -> bool {
        self.constants().iter().any(|region| memmem::find(region.bytes, text.as_bytes()).is_some())
    }

    /// The addresses at which the C string `text` starts.
    pub fn strings(&self, text: &str) -> Vec<RangeInclusive<u64>> {
        self.find_constants(&format!("{text}\0"), |_| 0)
    }

    /// The addresses at which a path that goes on with `rest` may start.
    pub fn paths(&self, rest: &str) -> Vec<RangeInclusive<u64>> {
        self.find_constants(rest, |before| {
            before.iter().rev().take(MAX_NAME).take_while(|byte| byte.is_ascii_graphic()).count()
        })
    }

    pub fn section(&self, name: &str) -> Option<Region<'a>> {
        self.sections_where(|found, _| found == name.as_bytes()).pop()
    }

    /// The pointer at `address`, as it is once the loader has relocated it.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        match self.relocations().find(|&(place, _)| place == address) {
            Some((_, target)) => Some(target),
            None => Some(u64::from_le_bytes(*self.data_at(address)?.first_chunk()?)),
        }
    }

    /// The addresses of the pointers to `target` in the program's data.
    pub fn pointers_to(&self, target: u64) -> Vec<u64> {
        self.pointers(|to| to == target).into_keys().collect()
    }

    /// The same for any `wanted` target, which stands beside each.
    pub fn pointers(&self, wanted: impl Fn(u64) -> bool) -> BTreeMap<u64, u64> {
        let is_data =
            |name: &[u8]| [&b".data"[..], b".noptrdata", b".go.module"].iter().any(|it| name.starts_with(it));
        let mut data =
            self.or_segments(self.sections_where(|name, _| is_data(name)), |flags| flags & elf::PF_W != 0);
        if self.fixed {
            data.extend(self.constants());
        }
        let in_place = data.into_iter().flat_map(Region::words);
        self.relocations().chain(in_place).filter(|&(_, to)| wanted(to)).take(MAX_POINTERS).collect()
    }

    /// The functions defined here whose names contain `part`, each once.
    pub fn symbols(&self, part: &str) -> Vec<Symbol<'a>> {
        let mut found = Vec::new();
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let Ok(table) = self.sections.symbols(Le, self.bytes, kind) else { continue };
            let names = self.sections.section(table.string_section()).ok();
            let names = names.and_then(|names: &SectionHeader64<Le>| names.data(Le, self.bytes).ok());
            // One pass over the names is far cheaper than a comparison for each symbol.
            let hits: Vec<_> = memmem::find_iter(names.unwrap_or_default(), part).collect();
            if hits.is_empty() {
                continue;
            }
            for symbol in table.iter().filter(|s| s.st_type() == elf::STT_FUNC && !s.is_undefined(Le)) {
                let start = symbol.st_name(Le) as usize;
                let Some(&hit) = hits.get(hits.partition_point(|&hit| hit < start)) else { continue };
                if hit - start <= MAX_NAME
                    && let Ok(name) = table.symbol_name(Le, symbol)
                    && hit < start + name.len()
                {
                    found.push(Symbol { name, address: symbol.st_value(Le) });
                }
            }
        }
        found.sort_unstable_by_key(|symbol| (symbol.address, symbol.name));
        found.dedup();
        found
    }

    /// The function, or the cold part of one, that the unwind tables place around `address`.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        let Unwind { bases, header, frames } = self.unwind.as_ref()?;
        let table = header.table()?;
        // gimli subtracts these unchecked.
        if table.lookup(address, bases).ok()?.direct().ok()? < header.eh_frame_ptr().direct().ok()? {
            return None;
        }
        let entry = table.fde_for_address(frames, bases, address, gimli::EhFrame::cie_from_offset);
        entry.ok().map(|entry| entry.initial_address()..entry.end_address())
    }

    /// Where each relative relocation applies, and what it points to.
    fn relocations(&self) -> impl Iterator<Item = (u64, u64)> {
        let relative = match self.arch {
            Arch::X86_64 => elf::R_X86_64_RELATIVE,
            Arch::Arm64 => elf::R_AARCH64_RELATIVE,
        };
        let tables = self.sections.iter().filter_map(|section| section.rela(Le, self.bytes).ok().flatten());
        let all = tables.flat_map(|(table, _)| table).filter(move |it| it.r_type(Le, false) == relative);
        all.map(|it| (it.r_offset.get(Le), it.r_addend.get(Le) as u64))
    }

    /// `lead` says how many of the bytes before a match belong to it.
    fn find_constants(&self, text: &str, lead: impl Fn(&[u8]) -> usize) -> Vec<RangeInclusive<u64>> {
        let mut found = Vec::new();
        for region in self.constants() {
            found.extend(memmem::find_iter(region.bytes, text).take(MAX_HITS).map(|at| {
                let address = region.address + at as u64;
                address - region.bytes.get(..at).map_or(0, &lead) as u64..=address
            }));
        }
        found
    }

    fn sections_where(&self, wanted: impl Fn(&[u8], &SectionHeader64<Le>) -> bool) -> Vec<Region<'a>> {
        let region = |section: &SectionHeader64<Le>| {
            let name = self.sections.section_name(Le, section).ok()?;
            // Segments, which the loader follows, have the last word on what is where.
            let loaded = wanted(name, section).then(|| self.data_at(section.sh_addr(Le)))??;
            Some(Region { address: section.sh_addr(Le), bytes: loaded.get(..section.sh_size(Le) as usize)? })
        };
        self.sections.iter().filter_map(region).take(MAX_HEADERS).collect()
    }

    fn or_segments(&self, sections: Vec<Region<'a>>, wanted: impl Fn(u32) -> bool) -> Vec<Region<'a>> {
        if !sections.is_empty() {
            return sections;
        }
        self.segments.iter().filter(|segment| wanted(segment.flags)).map(|segment| segment.region).collect()
    }

    fn segments_with(&self, flag: u32) -> impl Iterator<Item = &Segment<'a>> {
        self.segments.iter().filter(move |segment| segment.flags & flag != 0)
    }
}

impl<'a> Region<'a> {
    /// Its aligned words, each after its address.
    fn words(self) -> impl Iterator<Item = (u64, u64)> {
        let start = self.address.next_multiple_of(8);
        let words = self.from(start).unwrap_or_default().as_chunks().0;
        (start..).step_by(8).zip(words.iter().map(|word| u64::from_le_bytes(*word)))
    }

    fn from(self, address: u64) -> Option<&'a [u8]> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(start..).filter(|rest| !rest.is_empty())
    }
}

/// Whether `bytes` are an ELF file that is 32-bit, big-endian or for another processor.
pub fn is_foreign(arch: Arch, bytes: &[u8]) -> bool {
    let whole_header = bytes.len() >= size_of::<FileHeader64<Le>>();
    whole_header && bytes.starts_with(&elf::ELFMAG) && native_header(arch, bytes).is_none()
}

fn native_header(arch: Arch, bytes: &[u8]) -> Option<&FileHeader64<Le>> {
    let machine = match arch {
        Arch::X86_64 => elf::EM_X86_64,
        Arch::Arm64 => elf::EM_AARCH64,
    };
    let header = FileHeader64::<Le>::parse(bytes).ok()?;
    (header.is_little_endian() && header.e_machine(Le) == machine).then_some(header)
}

const MAX_HEADERS: usize = 256;
const MAX_ADDRESS: u64 = 1 << 56;
const MAX_HITS: usize = 16;
const MAX_POINTERS: usize = 1024;
const MAX_NAME: usize = 1024;

struct Segment<'a> {
    region: Region<'a>,
    offset: u64,
    flags: u32,
}

type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

struct Unwind<'a> {
    bases: gimli::BaseAddresses,
    header: gimli::ParsedEhFrameHdr<Reader<'a>>,
    frames: gimli::EhFrame<Reader<'a>>,
}

impl<'a> Unwind<'a> {
    fn parse(image: &Image<'a>, address: u64) -> Option<Self> {
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
        // Linkers write the count in 32 bits. A wider one can overflow in gimli.
        let bytes = image.data_at(address).filter(|bytes| bytes.get(2) == Some(&gimli::DW_EH_PE_udata4.0))?;
        let header = gimli::EhFrameHdr::new(bytes, gimli::LittleEndian);
        let header = header.parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().direct().ok()?;
        let frames = gimli::EhFrame::new(image.data_at(start)?, gimli::LittleEndian);
        Some(Self { bases: bases.set_eh_frame(start), header, frames })
    }
}
