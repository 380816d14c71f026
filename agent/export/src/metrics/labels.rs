//! Labels, with a cap on the values of each.

use std::sync::Arc;

use foldhash::HashMap;
use opentelemetry::{KeyValue, Value};
use overhear_model::leaf::names::DB_SYSTEM;

use crate::mapping::clip;
use crate::mapping::names::*;

pub const OVERFLOW: &str = "_overflow";
const MAX_VALUES: usize = 256;
const MAX_LENGTH: usize = 128;

macro_rules! labels {
    ($($label:ident = $name:expr,)*) => {
        #[derive(Clone, Copy)]
        pub enum Label { $($label,)* }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

labels! {
    Service = SERVICE_NAME,
    Namespace = NAMESPACE,
    AgentName = AGENT_NAME,
    AgentVersion = AGENT_VERSION,
    Role = ROLE,
    Operation = OPERATION,
    Provider = PROVIDER,
    RequestModel = REQUEST_MODEL,
    ResponseModel = RESPONSE_MODEL,
    ServerAddress = SERVER_ADDRESS,
    ServerPort = SERVER_PORT,
    Tool = TOOL_NAME,
    LeafKind = LEAF_KIND,
    Store = DB_SYSTEM,
    Error = ERROR,
    FinishReason = "overhear.finish_reason",
    RunEnd = RUN_END,
    Cause = CAUSE,
}

pub const CAUSE: &str = "overhear.cause";

/// For each label, zero if it is absent, else its value's number.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct LabelSet([u16; NAMES.len()]);

impl LabelSet {
    const OVERFLOWED: u16 = u16::MAX;

    /// What stands in for this set when there are too many. Sums by role, and of errors, stay right.
    pub fn overflowed(self) -> Self {
        let mut set = Self::default();
        for label in [Label::Role, Label::Operation, Label::LeafKind, Label::RunEnd, Label::Cause] {
            set.0[label as usize] = self.0[label as usize];
        }
        for label in [Label::Service, Label::Error].into_iter().filter(|label| self.0[*label as usize] != 0) {
            set.0[label as usize] = Self::OVERFLOWED;
        }
        set
    }
}

#[derive(Default)]
pub struct Values([Known; NAMES.len()]);

#[derive(Default)]
struct Known {
    numbers: HashMap<Arc<str>, u16>,
    texts: Vec<Arc<str>>,
}

impl Values {
    /// An empty value leaves the label out.
    pub fn with<'a>(
        &mut self,
        mut set: LabelSet,
        labels: impl IntoIterator<Item = (Label, Option<&'a str>)>,
    ) -> LabelSet {
        for (label, value) in labels {
            let Some(value) = value.map(printable).filter(|value| !value.is_empty()) else { continue };
            let known = &mut self.0[label as usize];
            set.0[label as usize] = match known.numbers.get(value) {
                Some(number) => *number,
                None if known.texts.len() == MAX_VALUES || value == OVERFLOW => LabelSet::OVERFLOWED,
                None => {
                    let text = Arc::<str>::from(value);
                    known.texts.push(text.clone());
                    *known.numbers.entry(text).or_insert(known.texts.len() as u16)
                }
            };
        }
        set
    }

    pub fn attributes(&self, set: LabelSet) -> Vec<KeyValue> {
        let present = NAMES.iter().zip(&self.0).zip(set.0).filter(|(_, number)| *number != 0);
        let attribute = |((name, known), number): ((&&'static str, &Known), u16)| {
            let value = match known.texts.get(usize::from(number) - 1) {
                Some(text) if *name == SERVER_PORT => Value::I64(text.parse().unwrap_or_default()),
                Some(text) => text.clone().into(),
                None => OVERFLOW.into(),
            };
            KeyValue::new(*name, value)
        };
        present.map(attribute).collect()
    }
}

/// The start of an observed name, up to any control character.
pub fn printable(value: &str) -> &str {
    clip(value, MAX_LENGTH).split(char::is_control).next().unwrap_or_default()
}
