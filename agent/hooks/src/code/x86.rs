//! Decodes x86-64, and knows which of its instructions the kernel probes and how.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};

use super::{Flow, Instruction, Register, Source, Trap};

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let bytes = bytes.get(..MAX_LEN).unwrap_or(bytes);
    let decoded = Decoder::try_with_ip(64, bytes, address, DecoderOptions::NONE).ok()?.decode();
    if decoded.is_invalid() {
        return None;
    }
    let flow = flow(&decoded);
    let (mut writes, mut stores) = (0, false);
    match flow {
        Flow::Call(_) => (writes, stores) = (CALLER_SAVED, true),
        Flow::Next | Flow::Branch(_) => {
            let mut factory = InstructionInfoFactory::new();
            let info = factory.info(&decoded);
            let written = info.used_registers().iter().filter(|used| is_write(used.access()));
            writes = written.filter_map(|used| number(used.register())).fold(0, |all, r| all | 1 << r);
            stores = info.used_memory().iter().any(|used| is_write(used.access()));
        }
        _ => {}
    }
    Some(Instruction {
        address,
        len: decoded.len() as u8,
        flow,
        trap: trap(&decoded, bytes.get(..decoded.len())?),
        writes,
        assigns: if flow == Flow::Next { assigns(&decoded) } else { None },
        stores,
    })
}

const MAX_LEN: usize = 15;
const RSP: Register = 4;
const RBP: Register = 5;
/// rax, rcx, rdx, rsi, rdi and r8 to r11.
const CALLER_SAVED: u32 = 0b1111_1100_0111;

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

/// Follows `arch/x86/kernel/uprobes.c`, but allows only the plain forms that compilers emit.
fn trap(decoded: &iced_x86::Instruction, bytes: &[u8]) -> Trap {
    use Mnemonic::{Add, And, Cmp, Lea, Mov, Movsxd, Pop, Ret, Sub, Test, Xor};
    match bytes {
        // push, jcc, call and jmp. Longer nops are left alone: newer kernels rewrite them into calls.
        [0x50..=0x57] | [0x41, 0x50..=0x57] => Trap::Emulated,
        [0x70..=0x7f | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => Trap::Emulated,
        // `rep ret`.
        [0xf3, 0xc3] => Trap::Stepped,
        // Any other legacy prefix, and moves to and from segment and control registers.
        [0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3, ..] => Trap::Refused,
        [0x0f | 0x8c | 0x8e, ..] | [0x40..=0x4f, 0x0f | 0x8c | 0x8e, ..] => Trap::Refused,
        _ => match decoded.mnemonic() {
            Add | And | Cmp | Lea | Mov | Movsxd | Pop | Ret | Sub | Test | Xor => Trap::Stepped,
            _ => Trap::Refused,
        },
    }
}

/// A 32-bit copy counts as a copy: compilers make one only of a value that fits.
fn assigns(decoded: &iced_x86::Instruction) -> Option<(Register, Source)> {
    match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop => {
            return Some((RSP, Source::Offset(RSP, decoded.stack_pointer_increment().into())));
        }
        Mnemonic::Leave => return Some((RSP, Source::Offset(RBP, 8))),
        _ => {}
    }
    let register = |operand| {
        let register = decoded.op_register(operand);
        (decoded.op_kind(operand) == OpKind::Register && register.size() >= 4).then(|| number(register))?
    };
    let target = register(0)?;
    let immediate = decoded.try_immediate(1).ok().map(|value| value as i64);
    let source = match decoded.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movsxd => match immediate {
            Some(value) => Source::Constant(value),
            None => Source::Offset(register(1)?, 0),
        },
        Mnemonic::Xor if register(1) == Some(target) => Source::Constant(0),
        Mnemonic::Add if decoded.op0_register().is_gpr64() => Source::Offset(target, immediate?),
        Mnemonic::Sub if decoded.op0_register().is_gpr64() => {
            Source::Offset(target, immediate?.wrapping_neg())
        }
        Mnemonic::Lea if decoded.is_ip_rel_memory_operand() => {
            Source::Constant(decoded.ip_rel_memory_address() as i64)
        }
        Mnemonic::Lea if decoded.memory_index() == iced_x86::Register::None => {
            Source::Offset(number(decoded.memory_base())?, decoded.memory_displacement64() as i64)
        }
        _ => return None,
    };
    Some((target, source))
}

fn number(register: iced_x86::Register) -> Option<Register> {
    register.is_gpr().then(|| register.full_register().number() as Register)
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
