//! Decodes A64 by instruction class. Where a class is not told apart, it is taken to do the most.

use super::{Assign, Flow, Instruction, Place, Register, Source, Trap};

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    if !address.is_multiple_of(4) {
        return None;
    }
    let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
    let mut decoded = Instruction {
        address,
        len: 4,
        flow: Flow::Next,
        trap: Trap::Refused,
        writes: 0,
        assigns: [None; 3],
        stores: false,
        check: None,
    };
    match word.bits(25, 4) {
        0b0000 => decoded.flow = Flow::Stop,
        0b1000 | 0b1001 => immediate(word, &mut decoded),
        0b1010 | 0b1011 => branch(word, &mut decoded),
        0b0101 | 0b1101 => registers(word, &mut decoded),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory(word, &mut decoded),
        // Vector instructions, a few of which write a general register.
        _ => (decoded.writes, decoded.stores) = (general(word.rd()), true),
    }
    Some(decoded)
}

/// Number 31 is the stack pointer or the zero register, depending on the instruction.
const SP: Register = 31;

fn immediate(word: Word, decoded: &mut Instruction) {
    let (rd, rn, mut bytes) = (word.rd(), Place::Register(word.rn()), word.width());
    decoded.trap = Trap::Stepped;
    decoded.writes = general(rd);
    let source = if word.is(0x1f00_0000, 0x1000_0000) {
        // adr and adrp.
        bytes = 8;
        let offset = word.signed(5, 19) << 2 | i64::from(word.bits(29, 2));
        let here = decoded.address as i64;
        Source::Constant(if word.bits(31, 1) == 1 { (here & !0xfff) + (offset << 12) } else { here + offset })
    } else if word.is(0x1f80_0000, 0x1100_0000) {
        // add and sub.
        if word.bits(29, 1) == 0 {
            decoded.writes = 1 << rd;
        }
        let amount = i64::from(word.bits(10, 12) << (12 * word.bits(22, 1)));
        Source::Offset(rn, if word.bits(30, 1) == 1 { -amount } else { amount })
    } else if word.is(0x3f80_0000, 0x1280_0000) {
        // movn and movz.
        let value = i64::from(word.bits(5, 16)) << (16 * word.bits(21, 2));
        Source::Constant(if word.bits(30, 1) == 1 { value } else { !value })
    } else if word.is(0xffff_fc00, 0x9340_7c00) {
        // sxtw.
        bytes = 4;
        Source::Offset(rn, 0)
    } else if word.is(0xffff_fc00, 0x1200_1c00) || word.is(0xffff_fc00, 0xd340_1c00) {
        // The low byte, by `and` or `ubfx`.
        bytes = 1;
        Source::Offset(rn, 0)
    } else {
        // and, orr and eor can name the stack pointer.
        if word.is(0x1f80_0000, 0x1200_0000) && word.bits(29, 2) != 0b11 {
            decoded.writes = 1 << rd;
        }
        return;
    };
    decoded.assigns[0] = Assign::register(rd, source, bytes).filter(|_| decoded.changes(rd));
}

fn registers(word: Word, decoded: &mut Instruction) {
    let (rd, rm) = (word.rd(), word.bits(16, 5) as Register);
    decoded.trap = Trap::Stepped;
    // Only the extended-register add and subtract can name the stack pointer.
    decoded.writes = if word.is(0x3fe0_0000, 0x0b20_0000) { 1 << rd } else { general(rd) };
    let source = if word.is(0x7fe0_ffe0, 0x2a00_03e0) {
        // mov.
        value_of(rm)
    } else if word.is(0x7fe0_fc00, 0x0b00_0000) && word.rn() != SP && rm != SP {
        Source::Sum(Place::Register(word.rn()), Place::Register(rm))
    } else if word.is(0x7fe0_0c00, 0x1a80_0000) && word.rn() != SP && rm != SP {
        // csel.
        Source::Either(Place::Register(word.rn()), Place::Register(rm))
    } else {
        return;
    };
    decoded.assigns[0] = Assign::register(rd, source, word.width()).filter(|_| rd != SP);
}

/// The kernel simulates every plain branch (`arch/arm64/kernel/probes/decode-insn.c`).
fn branch(word: Word, decoded: &mut Instruction) {
    let target = |low, count| decoded.address.wrapping_add_signed(word.signed(low, count) << 2);
    (decoded.flow, decoded.trap) = match word.0 {
        _ if word.is(0xfc00_0000, 0x1400_0000) => (Flow::Jump(target(0, 26)), Trap::Emulated),
        _ if word.is(0xfc00_0000, 0x9400_0000) => (Flow::Call(Some(target(0, 26))), Trap::Emulated),
        _ if word.is(0xff00_0010, 0x5400_0000) => (Flow::Branch(target(5, 19)), Trap::Emulated),
        _ if word.is(0xff00_0010, 0x5400_0010) => (Flow::Branch(target(5, 19)), Trap::Refused),
        _ if word.is(0x7e00_0000, 0x3400_0000) => (Flow::Branch(target(5, 19)), Trap::Emulated),
        _ if word.is(0x7e00_0000, 0x3600_0000) => (Flow::Branch(target(5, 14)), Trap::Emulated),
        _ if word.is(0xffff_fc1f, 0xd65f_0000) => (Flow::Return, Trap::Emulated),
        // retaa and retab.
        0xd65f_0bff | 0xd65f_0fff => (Flow::Return, Trap::Refused),
        _ if word.is(0xfeff_0000, 0xd61f_0000) => (Flow::IndirectJump, Trap::Refused),
        _ if word.is(0xfeff_0000, 0xd63f_0000) => (Flow::Call(None), Trap::Refused),
        // svc.
        _ if word.is(0xffe0_001f, 0xd400_0001) => (Flow::Call(None), Trap::Refused),
        // Hints, barriers and system registers.
        _ if word.is(0xffc0_0000, 0xd500_0000) => {
            decoded.writes = general(word.rd());
            (Flow::Next, Trap::Refused)
        }
        _ => (Flow::Stop, Trap::Refused),
    };
}

fn memory(word: Word, decoded: &mut Instruction) {
    let (rt, rt2, base) = (word.rd(), word.bits(10, 5) as Register, word.rn());
    let vector = word.bits(26, 1) == 1;
    let pair = word.is(0x3a00_0000, 0x2800_0000);
    let scale = match (pair, vector) {
        (true, true) => 2 + word.bits(30, 2),
        (true, false) => 2 + word.bits(31, 1),
        (false, true) => word.bits(30, 2) + 4 * word.bits(23, 1),
        (false, false) => word.bits(30, 2),
    };
    // The offset, and the two bits that say whether it is written back: 1 after the access, 3 before.
    let (offset, indexing) = if pair {
        (Some(word.signed(15, 7) << scale), word.bits(23, 2))
    } else if word.is(0x3b00_0000, 0x3900_0000) {
        (Some(i64::from(word.bits(10, 12) << scale)), 0)
    } else if word.is(0x3b20_0000, 0x3800_0000) {
        (Some(word.signed(12, 9)), word.bits(10, 2))
    } else if word.is(0x3b20_0c00, 0x3820_0800) {
        (None, 0)
    } else {
        // Exclusives, which a probe would break, atomics, literals and vector structures.
        let named = [rt, rt2, base, word.bits(16, 5) as Register];
        (decoded.writes, decoded.stores) = (named.into_iter().fold(0, |all, r| all | general(r)), true);
        return;
    };
    let loads = word.bits(22, if pair || vector { 1 } else { 2 }) != 0;
    let prefetch = !pair && !vector && scale == 3 && word.bits(23, 1) == 1;
    let moved = [Some(rt), pair.then_some(rt2)].into_iter().flatten().filter(|_| !prefetch);
    (decoded.trap, decoded.stores) = (Trap::Stepped, !loads);
    for ((register, assign), index) in moved.zip(&mut decoded.assigns).zip(0..) {
        let place = offset
            .map(|offset| Place::Memory(base, if indexing == 1 { 0 } else { offset } + (index << scale)));
        if !loads {
            let source = if vector { Source::Unknown } else { value_of(register) };
            *assign = place.map(|target| Assign { target, source, bytes: 1 << scale });
        } else if !vector && register != SP {
            decoded.writes |= 1 << register;
            *assign = place.and_then(|place| Assign::copy(Place::Register(register), place, 1 << scale));
        }
    }
    if let (Some(offset), 1 | 3) = (offset, indexing) {
        decoded.writes |= 1 << base;
        decoded.assigns[2] = Assign::step(base, offset);
    }
}

/// A register field in which 31 means the zero register.
fn value_of(register: Register) -> Source {
    if register == SP { Source::Constant(0) } else { Source::Offset(Place::Register(register), 0) }
}

/// The bit of a register field in which 31 means the zero register.
fn general(register: Register) -> u32 {
    if register == SP { 0 } else { 1 << register }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bits(self, low: u32, count: u32) -> u32 {
        self.0 >> low & ((1 << count) - 1)
    }

    fn signed(self, low: u32, count: u32) -> i64 {
        i64::from(self.bits(low, count)) << (64 - count) >> (64 - count)
    }

    fn width(self) -> u8 {
        4 << self.bits(31, 1)
    }

    fn rd(self) -> Register {
        self.bits(0, 5) as Register
    }

    fn rn(self) -> Register {
        self.bits(5, 5) as Register
    }
}
