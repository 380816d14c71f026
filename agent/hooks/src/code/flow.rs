//! Follows a function's control flow from its entry, and what its registers hold on the way.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use super::{Arch, Flow, Instruction, Register, Source, Trap};
use crate::elf::Image;

/// Every instruction that a call can reach before it returns: cold parts and tail calls too.
pub struct Function {
    pub entry: u64,
    pub arch: Arch,
    pub(super) steps: BTreeMap<u64, Step>,
    /// It has a jump table, so some edges are missing and register values may be wrong.
    pub(super) has_table: bool,
    /// It leaves by a jump to another function, whose code others may run too.
    pub(super) has_tail_call: bool,
    /// It leaves by a jump that cannot be followed.
    pub(super) escapes: bool,
}

/// An instruction, and what is known just before it.
pub struct Step {
    pub instruction: Instruction,
    registers: Registers,
    pub(super) successors: Vec<u64>,
}

/// What a register holds on every path to an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(i64),
    /// What a register held at the function's entry, plus a constant.
    Entry(Register, i64),
}

impl Function {
    /// `None` if any path runs into something that is not code.
    pub fn trace(image: &Image<'_>, entry: u64) -> Option<Self> {
        let mut function = Self {
            entry,
            arch: image.arch,
            steps: BTreeMap::new(),
            has_table: false,
            has_tail_call: false,
            escapes: false,
        };
        let mut pending =
            vec![(entry, std::array::from_fn(|register| Value::Entry(register as Register, 0)))];
        // The lowest address first, so that paths mostly meet before they go on.
        while let Some(index) = (0..pending.len()).min_by_key(|&index| pending.get(index).map(|next| next.0))
        {
            let (address, registers) = pending.swap_remove(index);
            if function.steps.len() > MAX_STEPS || pending.len() > MAX_PENDING {
                return None;
            }
            let step = match function.steps.entry(address) {
                Entry::Occupied(known) => match known.into_mut() {
                    step if join(&step.registers, &registers) == step.registers => continue,
                    step => {
                        step.registers = join(&step.registers, &registers);
                        step
                    }
                },
                Entry::Vacant(vacant) => {
                    let instruction = Instruction::decode(image, address)?;
                    let mut step = Step { instruction, registers, successors: Vec::new() };
                    let leaving = step.depth(image.arch) == Some(0);
                    step.successors = match instruction.flow {
                        Flow::Next => vec![instruction.end()],
                        Flow::Call(_) if ends_function(image, &instruction) => Vec::new(),
                        Flow::Call(_) => vec![instruction.end()],
                        Flow::Jump(target) => vec![target],
                        Flow::Branch(target) => vec![instruction.end(), target],
                        Flow::IndirectJump if !leaving && let Some(bounds) = image.bounds(address) => {
                            function.has_table = true;
                            block_starts(image, bounds)?
                        }
                        Flow::IndirectJump => {
                            function.escapes = true;
                            Vec::new()
                        }
                        Flow::Return | Flow::Stop => Vec::new(),
                    };
                    if let Flow::Jump(target) | Flow::Branch(target) = instruction.flow {
                        function.has_tail_call |= leaving && starts_function(image, target);
                    }
                    vacant.insert(step)
                }
            };
            let after = std::array::from_fn(|register| step.value_after(register as Register));
            pending.extend(step.successors.iter().map(|&next| (next, after)));
        }
        // Instructions that overlap were decoded from a wrong start.
        let instructions = || function.steps().map(|step| step.instruction);
        let apart = instructions().zip(instructions().skip(1)).all(|(one, next)| one.end() <= next.address);
        apart.then_some(function)
    }

    /// In address order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.values()
    }

    /// Whether it does nothing but pass its call on to another function.
    pub fn forwards(&self) -> bool {
        let leaves = |step: &&Step| step.instruction.flow != Flow::Next;
        self.steps.range(self.entry..).map(|(_, step)| step).find(leaves).is_some_and(|step| {
            matches!(step.instruction.flow, Flow::Jump(_) | Flow::IndirectJump)
                && step.depth(self.arch) == Some(0)
        })
    }
}

impl Step {
    pub fn value(&self, register: Register) -> Value {
        self.registers.get(usize::from(register)).copied().unwrap_or(Value::Unknown)
    }

    /// How many bytes the function has put on the stack.
    pub fn depth(&self, arch: Arch) -> Option<i64> {
        match self.value(arch.stack_pointer()) {
            Value::Entry(base, offset) if base == arch.stack_pointer() => Some(offset.wrapping_neg()),
            _ => None,
        }
    }

    pub fn value_after(&self, register: Register) -> Value {
        match self.instruction.assigns {
            Some((target, source)) if target == register => self.evaluate(source),
            _ if self.instruction.changes(register) => Value::Unknown,
            _ => self.value(register),
        }
    }

    fn evaluate(&self, source: Source) -> Value {
        match source {
            Source::Constant(value) => Value::Constant(value),
            Source::Offset(register, amount) => match self.value(register) {
                Value::Unknown => Value::Unknown,
                Value::Constant(value) => Value::Constant(value.wrapping_add(amount)),
                Value::Entry(base, offset) => Value::Entry(base, offset.wrapping_add(amount)),
            },
        }
    }
}

const MAX_STEPS: usize = 20_000;
const MAX_PENDING: usize = 4096;

type Registers = [Value; 32];

fn join(one: &Registers, other: &Registers) -> Registers {
    let mut joined = *one;
    for (value, _) in joined.iter_mut().zip(other).filter(|(one, other)| **one != **other) {
        *value = Value::Unknown;
    }
    joined
}

/// A call that never returns can be the last instruction, with anything at all behind it.
fn ends_function(image: &Image<'_>, call: &Instruction) -> bool {
    image.bounds(call.address).is_some_and(|bounds| bounds.end <= call.end())
}

/// Without unwind tables, any target might.
fn starts_function(image: &Image<'_>, target: u64) -> bool {
    image.bounds(target).is_none_or(|bounds| bounds.start == target)
}

/// The instructions that nothing falls into, among which are a jump table's targets.
fn block_starts(image: &Image<'_>, bounds: Range<u64>) -> Option<Vec<u64>> {
    let (mut starts, mut address, mut reached) = (Vec::new(), bounds.start, true);
    for _ in 0..MAX_STEPS {
        if address >= bounds.end {
            return Some(starts);
        }
        let instruction = Instruction::decode(image, address)?;
        let idle = instruction.writes == 0 && !instruction.stores && instruction.trap == Trap::Refused;
        // Padding leads to blocks with other stack depths.
        if reached || !(idle && instruction.flow == Flow::Next) {
            starts.extend((!reached).then_some(address));
            reached = matches!(instruction.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_));
        }
        address = instruction.end();
    }
    None
}
