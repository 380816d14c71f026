//! What is known of an effect when it starts.

use std::cell::OnceCell;

use overhear_model::call::Call;
use overhear_model::content::Text;
use overhear_model::memory::{HeapSize, allocation};
use overhear_model::process::Birth;
use overhear_model::time::Time;

use crate::tenants::Scope;
use crate::text::{Phrase, Words, shell};

pub struct Deed {
    pub start: Time,
    /// Who did it, then that process's parent and so on. A new process is its parent's deed.
    pub lineage: Vec<Birth>,
    /// For a deed on a connection.
    pub scope: Option<Scope>,
    /// Tools that were open beside it have closed since, so being the only one proves nothing.
    pub needs_argument: bool,
    text: Text,
    is_command_line: bool,
    words: OnceCell<Words>,
}

impl Deed {
    pub fn of_call(call: &Call, scope: Scope) -> Self {
        let text = call.clues.trail.as_ref().map(|trail| trail.text.clone()).unwrap_or_default();
        Self { scope: Some(scope), ..Self::new(call.start, &call.connection.process.lineage, text) }
    }

    pub fn of_command(start: Time, ancestors: &[Birth], command_line: String) -> Self {
        Self { is_command_line: true, ..Self::new(start, ancestors, Text(command_line)) }
    }

    pub fn new(start: Time, lineage: &[Birth], text: Text) -> Self {
        let (lineage, words) = (lineage.to_vec(), OnceCell::new());
        Self { start, lineage, scope: None, needs_argument: false, text, is_command_line: false, words }
    }

    pub fn is_process(&self) -> bool {
        self.is_command_line
    }

    pub fn words(&self) -> &Words {
        self.words.get_or_init(|| Words::whole(&self.text.0))
    }

    /// The commands of a script that would have started it.
    pub fn commands(&self) -> impl Iterator<Item = Phrase> {
        self.is_command_line.then(|| shell::spellings(&self.text.0)).into_iter().flatten().map(|spelling| {
            let words = Words::whole(spelling);
            words.phrase(words.all())
        })
    }
}

impl HeapSize for Deed {
    fn heap_size(&self) -> usize {
        let words = self.words.get().map_or(0, Words::len) * size_of::<u64>();
        allocation(size_of_val(&*self.lineage)) + self.text.heap_size() + allocation(words)
    }
}
