//! What is known of an effect when it starts.

use std::cell::OnceCell;

use overhear_model::call::Call;
use overhear_model::content::Text;
use overhear_model::memory::{HeapSize, allocation};
use overhear_model::process::Birth;
use overhear_model::time::Time;

use crate::tenants::Scope;
use crate::text::{Chore, Phrase, Words, shell};

pub struct Deed {
    pub start: Time,
    /// Who did it, then that process's parent and so on. A new process is its parent's deed.
    pub lineage: Vec<Birth>,
    /// For a deed on a connection.
    pub scope: Option<Scope>,
    /// A tool's being the only one proves nothing: others have closed since, or this is also done without any.
    pub needs_argument: bool,
    /// For a process: what it would be if no tool explains it.
    pub chore: Option<Chore>,
    text: Text,
    /// For a process that has become another program since: its latest command line.
    successor: Option<Text>,
    words: OnceCell<Words>,
}

impl Deed {
    pub fn of_call(call: &Call, scope: Scope) -> Self {
        let text = call.clues.trail.as_ref().map(|trail| trail.text.clone()).unwrap_or_default();
        Self { scope: Some(scope), ..Self::new(call.start, &call.connection.process.lineage, text) }
    }

    pub fn of_command(start: Time, ancestors: &[Birth], command_line: String, chore: Chore) -> Self {
        Self { chore: Some(chore), ..Self::new(start, ancestors, Text(command_line)) }
    }

    pub fn new(start: Time, lineage: &[Birth], text: Text) -> Self {
        let (lineage, words) = (lineage.to_vec(), OnceCell::new());
        Self { start, lineage, scope: None, needs_argument: false, chore: None, text, successor: None, words }
    }

    pub fn is_process(&self) -> bool {
        self.chore.is_some()
    }

    /// A tool's argument may be in the command line of a wrapper, or in that of the program which replaces it.
    pub fn succeed(&mut self, successor: Self) {
        self.successor = Some(successor.text);
        self.words.take();
    }

    pub fn words(&self) -> &Words {
        self.words.get_or_init(|| match &self.successor {
            Some(Text(successor)) => Words::whole(&[&self.text.0, successor].map(String::as_str).concat()),
            None => Words::whole(&self.text.0),
        })
    }

    /// The commands of a script that would have started it.
    pub fn commands(&self) -> impl Iterator<Item = Phrase> {
        let lines = self.is_process().then_some(&self.text).into_iter().chain(&self.successor);
        lines.flat_map(|Text(line)| shell::spellings(line)).map(|spelling| {
            let words = Words::whole(spelling);
            words.phrase(words.all())
        })
    }
}

impl HeapSize for Deed {
    fn heap_size(&self) -> usize {
        let words = self.words.get().map_or(0, Words::len) * size_of::<u64>();
        allocation(size_of_val(&*self.lineage))
            + self.text.heap_size()
            + self.successor.heap_size()
            + allocation(words)
    }
}
