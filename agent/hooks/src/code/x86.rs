//! Decodes x86-64, and knows which of its instructions the kernel probes and how.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};

use super::{Assign, Check, Flow, Instruction, Place, Register, Source, Trap};

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let bytes = bytes.get(..MAX_LEN).unwrap_or(bytes);
    let decoded = Decoder::try_with_ip(64, bytes, address, DecoderOptions::NONE).ok()?.decode();
    if decoded.is_invalid() {
        return None;
    }
    let mut instruction = Instruction {
        address,
        len: decoded.len() as u8,
        flow: flow(&decoded),
        trap: trap(&decoded, bytes.get(..decoded.len())?),
        writes: 0,
        assigns: [None; 3],
        stores: false,
        check: check(&decoded, bytes),
    };
    if matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(&decoded);
        let written = info.used_registers().iter().filter(|used| is_write(used.access()));
        instruction.writes =
            written.filter_map(|used| number(used.register())).fold(0, |all, r| all | 1 << r);
        let stored = info.used_memory().iter().find(|used| is_write(used.access()));
        instruction.stores = stored.is_some();
        let overwrites = stored.filter(|used| used.index() == iced_x86::Register::None).and_then(|used| {
            let target = Place::Memory(number(used.base())?, used.displacement() as i64);
            Some(Assign {
                target,
                source: Source::Unknown,
                bytes: used.memory_size().size().try_into().ok()?,
            })
        });
        instruction.assigns = [overwrites, assign(&decoded), stack_effect(&decoded)];
    }
    Some(instruction)
}

const MAX_LEN: usize = 15;
const RSP: Register = 4;
const RBP: Register = 5;

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    let target = decoded.near_branch_target();
    match decoded.flow_control() {
        FlowControl::Next => Flow::Next,
        FlowControl::Call if decoded.is_call_near() => Flow::Call(Some(target)),
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return if decoded.code() == Code::Retnq => Flow::Return,
        _ => Flow::Stop,
    }
}

fn check(decoded: &iced_x86::Instruction, bytes: &[u8]) -> Option<Check> {
    const TEST_EAX_EAX: [u8; 2] = [0x85, 0xc0];
    match decoded.mnemonic() {
        Mnemonic::Je | Mnemonic::Jl | Mnemonic::Jle | Mnemonic::Js => Some(Check::NotPositive),
        _ => bytes.starts_with(&TEST_EAX_EAX).then_some(Check::Result),
    }
}

/// Follows `arch/x86/kernel/uprobes.c`, but allows only the plain forms that compilers emit.
fn trap(decoded: &iced_x86::Instruction, bytes: &[u8]) -> Trap {
    use Mnemonic::{Add, And, Cmp, Lea, Mov, Movsxd, Pop, Ret, Sub, Test, Xor};
    match bytes {
        // push, jcc, call and jmp. Longer nops are left alone: newer kernels rewrite them into calls.
        [0x50..=0x57] | [0x41, 0x50..=0x57] => Trap::Emulated,
        [0x70..=0x7f | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => Trap::Emulated,
        // What a linker makes of a call through the GOT.
        [0x67, 0xe8, ..] => Trap::Emulated,
        // `rep ret`, and a call through the GOT.
        [0xf3, 0xc3] | [0xff, 0x15, ..] => Trap::Stepped,
        // Any other legacy prefix, and moves to and from segment and control registers.
        [0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3, ..] => Trap::Refused,
        [0x0f | 0x8c | 0x8e, ..] | [0x40..=0x4f, 0x0f | 0x8c | 0x8e, ..] => Trap::Refused,
        _ => match decoded.mnemonic() {
            Add | And | Cmp | Lea | Mov | Movsxd | Pop | Ret | Sub | Test | Xor => Trap::Stepped,
            _ => Trap::Refused,
        },
    }
}

fn assign(decoded: &iced_x86::Instruction) -> Option<Assign> {
    use Mnemonic::*;
    let top = |offset| Place::Memory(RSP, offset);
    if let (Push, Ok(value)) = (decoded.mnemonic(), decoded.try_immediate(0)) {
        return Some(Assign { target: top(-8), source: Source::Constant(value as i64), bytes: 8 });
    }
    if decoded.mnemonic() == Leave {
        return Assign::copy(Place::Register(RBP), Place::Memory(RBP, 0), 8);
    }
    let (target, bytes) = operand(decoded, 0)?;
    let other = operand(decoded, 1);
    let immediate = (decoded.op_count() == 2).then(|| decoded.try_immediate(1).ok()).flatten();
    let source = match (decoded.mnemonic(), other, immediate.map(|value| value as i64)) {
        (Push, ..) => return Assign::copy(top(-8), target, 8),
        (Pop, ..) => return Assign::copy(target, top(0), 8),
        (Mov | Movzx | Movsx | Movsxd, Some((from, size)), _) => {
            return Assign::copy(target, from, bytes.min(size));
        }
        (Mov, _, Some(value)) => Source::Constant(value),
        (Xor, Some((from, _)), _) if from == target => Source::Constant(0),
        (Add, Some((from, _)), _) => Source::Sum(target, from),
        (Add, _, Some(value)) => Source::Offset(target, value),
        (Sub, _, Some(value)) => Source::Offset(target, value.wrapping_neg()),
        (Cmove | Cmovne, Some((from, _)), _) => Source::Either(target, from),
        (Lea, ..) if decoded.is_ip_rel_memory_operand() => {
            Source::Constant(decoded.ip_rel_memory_address() as i64)
        }
        (Lea, Some((Place::Memory(base, offset), _)), _) => Source::Offset(Place::Register(base), offset),
        (Lea, ..) if decoded.memory_index_scale() == 1 && decoded.memory_displacement64() == 0 => {
            let register = |register| number(register).map(Place::Register);
            Source::Sum(register(decoded.memory_base())?, register(decoded.memory_index())?)
        }
        _ => return None,
    };
    Some(Assign { target, source, bytes })
}

fn stack_effect(decoded: &iced_x86::Instruction) -> Option<Assign> {
    match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop => Assign::step(RSP, decoded.stack_pointer_increment().into()),
        Mnemonic::Leave => Assign::register(RSP, Source::Offset(Place::Register(RBP), 8), 8),
        _ => None,
    }
}

/// An operand and its size, if it is a plain one.
fn operand(decoded: &iced_x86::Instruction, index: u32) -> Option<(Place, u8)> {
    use iced_x86::Register::{AH, BH, CH, DH, None as Absent};
    match (index < decoded.op_count()).then(|| decoded.op_kind(index))? {
        OpKind::Register => match decoded.op_register(index) {
            AH | BH | CH | DH => None,
            register => Some((Place::Register(number(register)?), register.size() as u8)),
        },
        OpKind::Memory if decoded.memory_index() == Absent && !decoded.has_segment_prefix() => {
            let place = Place::Memory(number(decoded.memory_base())?, decoded.memory_displacement64() as i64);
            Some((place, decoded.memory_size().size().try_into().ok()?))
        }
        _ => None,
    }
}

fn number(register: iced_x86::Register) -> Option<Register> {
    register.is_gpr().then(|| register.full_register().number() as Register)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
