//! What is known of the registers and the stack at one instruction, on every path to it.

use super::{Abi, Flow, Instruction, Place, Register, Source};
use crate::site;

/// Where a probe can read a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Register(Register),
    /// At the stack pointer plus this.
    Stack(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(i64),
    /// In its low `bytes`, a named value plus `offset`.
    Named {
        name: Name,
        offset: i64,
        bytes: u8,
    },
    /// A named pointer or null, as after a checked cast.
    OrNull(Name),
    /// A named pointer plus an unknown amount.
    Within(Name),
}

/// A value that is not known, but can be recognised wherever it is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    abi: Abi,
    registers: [Value; 32],
    /// In the order of their offsets. Stores through other pointers are taken not to reach them:
    /// a compiler never hands out the address of a spilled register.
    slots: Vec<Slot>,
}

impl Value {
    /// Whether the low `bytes` are those of the named value `other`.
    pub fn equals(self, other: Self, bytes: u8) -> bool {
        match (self, other) {
            (Self::Named { name, offset, bytes: known }, Self::Named { name: wanted, offset: at, .. }) => {
                (name, offset) == (wanted, at) && known >= bytes
            }
            (Self::OrNull(name), _) => Self::named(name.0) == other,
            _ => false,
        }
    }

    /// Whether it is a pointer that has moved along the buffer `start`.
    pub fn advances(self, start: Self) -> bool {
        matches!(self, Self::Within(name) if Self::named(name.0) == start)
    }

    /// How far behind the named pointer `base` it points.
    pub fn offset_from(self, base: Self) -> Option<i64> {
        match self {
            Self::Named { name, offset, bytes: 8 } if Self::named(name.0) == base => Some(offset),
            _ => None,
        }
    }

    fn named(name: u32) -> Self {
        Self::Named { name: Name(name), offset: 0, bytes: 8 }
    }

    fn pointer(self) -> Option<Name> {
        match self {
            Self::Named { name, bytes: 8, .. } | Self::Within(name) => Some(name),
            _ => None,
        }
    }

    fn plus(self, amount: i64) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(value.wrapping_add(amount)),
            Self::Named { name, offset, bytes } => {
                Self::Named { name, offset: offset.wrapping_add(amount), bytes }
            }
            Self::OrNull(_) if amount != 0 => Self::Unknown,
            _ => self,
        }
    }

    fn narrow(self, limit: u8) -> Self {
        match self {
            _ if limit >= 8 => self,
            Self::Constant(_) if limit >= 4 => self,
            Self::Named { name, offset, bytes } => Self::Named { name, offset, bytes: bytes.min(limit) },
            _ => Self::Unknown,
        }
    }

    fn join(self, other: Self) -> Self {
        let nullable = |value| match value {
            Self::Named { name, offset: 0, bytes: 8 } | Self::OrNull(name) => Some(name),
            _ => None,
        };
        match (self, other) {
            _ if self == other => self,
            (Self::Named { bytes, .. }, _) if other.equals(self, 0) => other.narrow(bytes),
            (Self::Constant(0), value) | (value, Self::Constant(0)) => {
                nullable(value).map_or(Self::Unknown, Self::OrNull)
            }
            (Self::OrNull(name), value) if nullable(value) == Some(name) => self,
            _ => self
                .pointer()
                .filter(|&name| other.pointer() == Some(name))
                .map_or(Self::Unknown, Self::Within),
        }
    }
}

impl State {
    /// Everything that the caller passes has a name.
    pub fn entry(abi: Abi) -> Self {
        let slot = |index| Slot { offset: 8 * i64::from(index), bytes: 8, value: Value::named(32 + index) };
        Self {
            abi,
            registers: std::array::from_fn(|register| Value::named(register as u32)),
            slots: (0..STACK_ARGUMENTS).map(slot).collect(),
        }
    }

    pub fn value(&self, location: Location) -> Value {
        match location {
            Location::Register(register) => self.read(Place::Register(register), 8),
            Location::Stack(offset) => self.read(Place::Memory(self.abi.arch.stack_pointer(), offset), 8),
        }
    }

    /// Where the low `bytes` of a named value are. A callee may change the lowest slots, so they come last.
    pub fn locate(&self, value: Value, bytes: u8) -> Option<Location> {
        if let Some((register, _)) = (0..).zip(self.registers).find(|(_, held)| held.equals(value, bytes)) {
            return Some(Location::Register(register));
        }
        let depth = self.depth()?;
        let slots = self.slots.iter().filter(|slot| slot.value.equals(value, bytes));
        let mut locations = slots.map(|slot| Location::Stack(slot.offset.saturating_add(depth)));
        locations.rfind(|&location| site::operand(self.abi.arch, location).is_some())
    }

    /// How many bytes the function has put on the stack.
    pub fn depth(&self) -> Option<i64> {
        self.stack_offset(self.abi.arch.stack_pointer(), 0).map(i64::wrapping_neg)
    }

    pub fn after(&self, instruction: &Instruction) -> Self {
        let mut after = self.clone();
        let is_call = matches!(instruction.flow, Flow::Call(_));
        let writes = if is_call { self.abi.scratch } else { instruction.writes };
        for (register, value) in (0..).zip(&mut after.registers) {
            if writes & 1 << register != 0 {
                *value = Value::Unknown;
            }
        }
        if is_call {
            // The callee may change what it is handed the address of.
            let frame = [self.abi.arch.stack_pointer(), self.abi.arch.frame_pointer()];
            for offset in (0..32).filter(|r| !frame.contains(r)).filter_map(|r| self.stack_offset(r, 0)) {
                after.store(offset, 8, Value::Unknown);
            }
            let first = self.value(self.abi.argument(0));
            if let Some(Location::Register(buffer)) =
                self.abi.destination.map(|index| self.abi.argument(index))
                && first.pointer() == Some(Name(buffer.into()))
            {
                after.registers[usize::from(Abi::RESULT)] = first;
            }
        }
        for assign in instruction.assigns.iter().flatten() {
            let value = self.evaluate(assign.source, assign.bytes);
            match assign.target {
                Place::Register(register) => {
                    if let Some(held) = after.registers.get_mut(usize::from(register)) {
                        *held = value;
                    }
                }
                Place::Memory(base, offset) => {
                    if let Some(offset) = self.stack_offset(base, offset) {
                        after.store(offset, assign.bytes, value);
                    }
                }
            }
        }
        after
    }

    /// Keeps what also holds in `other`, and says whether anything changed.
    pub fn join(&mut self, other: &Self) -> bool {
        let before = self.clone();
        for (value, &theirs) in self.registers.iter_mut().zip(&other.registers) {
            *value = value.join(theirs);
        }
        self.slots.retain_mut(|slot| {
            slot.value = slot.value.join(other.load(slot.offset, slot.bytes));
            slot.value != Value::Unknown
        });
        *self != before
    }

    /// Names each register that has no name, from `next` on. Such names hold along one straight line.
    pub fn name_the_rest(&mut self, next: &mut u32) {
        for value in &mut self.registers {
            if matches!(value, Value::Unknown | Value::Within(_)) {
                *value = Value::named(32 + STACK_ARGUMENTS + *next);
                *next += 1;
            }
        }
    }

    fn evaluate(&self, source: Source, bytes: u8) -> Value {
        let read = |place| self.read(place, bytes);
        let value = match source {
            Source::Unknown => Value::Unknown,
            Source::Constant(value) => Value::Constant(value),
            Source::Offset(place, amount) => read(place).plus(amount),
            Source::Either(one, other) => read(one).join(read(other)),
            Source::Sum(one, other) => match (read(one), read(other)) {
                (Value::Constant(amount), value) | (value, Value::Constant(amount)) => value.plus(amount),
                (within @ Value::Within(_), _) | (_, within @ Value::Within(_)) => within,
                (Value::Unknown, value) | (value, Value::Unknown) => {
                    value.pointer().map_or(Value::Unknown, Value::Within)
                }
                _ => Value::Unknown,
            },
        };
        value.narrow(bytes)
    }

    fn read(&self, place: Place, bytes: u8) -> Value {
        match place {
            Place::Register(register) => self.registers.get(usize::from(register)).copied(),
            Place::Memory(base, offset) => self.stack_offset(base, offset).map(|at| self.load(at, bytes)),
        }
        .unwrap_or(Value::Unknown)
    }

    /// A memory operand's distance from the stack pointer at the entry.
    fn stack_offset(&self, base: Register, offset: i64) -> Option<i64> {
        let entry = Value::named(self.abi.arch.stack_pointer().into());
        self.registers.get(usize::from(base))?.offset_from(entry)?.checked_add(offset)
    }

    fn load(&self, offset: i64, bytes: u8) -> Value {
        match self.slots.iter().find(|slot| slot.offset == offset) {
            Some(&Slot { value: Value::Constant(_), bytes: held, .. }) if held < bytes => Value::Unknown,
            Some(slot) => slot.value.narrow(bytes),
            None => Value::Unknown,
        }
    }

    fn store(&mut self, offset: i64, bytes: u8, value: Value) {
        let end = |offset: i64, bytes: u8| offset.saturating_add(bytes.into());
        self.slots.retain(|slot| end(slot.offset, slot.bytes) <= offset || end(offset, bytes) <= slot.offset);
        if value != Value::Unknown && self.slots.len() < MAX_SLOTS {
            self.slots.insert(
                self.slots.partition_point(|slot| slot.offset < offset),
                Slot { offset, bytes, value },
            );
        }
    }
}

/// How many words above the stack pointer are followed as arguments.
const STACK_ARGUMENTS: u32 = 8;
const MAX_SLOTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slot {
    /// From the stack pointer at the entry.
    offset: i64,
    bytes: u8,
    value: Value,
}
