//! Reasons for a stage's decisions, such as why it ignored a request.
//!
//! A reason is a variant of an enum that [`reasons!`](crate::reasons) defines. Its texts are fixed, so it can
//! be logged and be a metric's label without giving away anything that was observed. A [`Tally`] counts and
//! logs the reasons of one enum.

use std::fmt::{self, Debug, Display};
use std::marker::PhantomData;

use crate::health::Counter;

pub trait Reason: Copy + 'static {
    /// What was done, as the first word of a log line: `ignored`, `joined`.
    const VERB: &str;
    /// Every variant, in the order of `index`.
    const ALL: &[Self];

    fn index(self) -> usize;
    /// A short name in snake case, for labels.
    fn name(self) -> &'static str;
    /// One or two whole sentences, for people.
    fn sentence(self) -> &'static str;
}

/// Defines an enum that is a [`Reason`]: its verb, then each variant with its name and sentence.
/// [`Ignored`](crate::ignored::Ignored) is an example.
#[macro_export]
macro_rules! reasons {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $type:ident: $verb:literal {
            $($variant:ident = $name:literal: $sentence:literal,)+
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility enum $type {
            $(#[doc = $sentence] $variant,)+
        }

        impl $crate::reason::Reason for $type {
            const VERB: &str = $verb;
            const ALL: &[Self] = &[$(Self::$variant,)+];

            fn index(self) -> usize {
                self as usize
            }

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            fn sentence(self) -> &'static str {
                match self {
                    $(Self::$variant => $sentence,)+
                }
            }
        }
    };
}

/// A counter for each reason of one enum.
pub struct Tally<R> {
    counters: Box<[Counter]>,
    reasons: PhantomData<R>,
}

impl<R: Reason> Tally<R> {
    /// Counts a decision, and logs it at `-v`. Without `-v`, `subject` is never formatted.
    ///
    /// `subject` says what was decided on, by ids and numbers. It must hold no observed text.
    pub fn note(&self, reason: R, subject: impl Display) {
        self.counters[reason.index()].add(1);
        tracing::debug!("{} ({}) {subject}: {}", R::VERB, reason.name(), reason.sentence());
    }

    pub fn get(&self, reason: R) -> u64 {
        self.counters[reason.index()].get()
    }

    /// The reasons that have occurred, with their counts, in the enum's order.
    pub fn counts(&self) -> impl Iterator<Item = (R, u64)> {
        R::ALL.iter().map(|&reason| (reason, self.get(reason))).filter(|&(_, count)| count > 0)
    }
}

impl<R: Reason> Default for Tally<R> {
    fn default() -> Self {
        Self { counters: R::ALL.iter().map(|_| Counter::default()).collect(), reasons: PhantomData }
    }
}

impl<R: Reason> Debug for Tally<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.counts().map(|(reason, count)| (reason.name(), count))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    reasons! {
        enum Refused: "refused" {
            Early = "early": "It came too early.",
            Full = "full": "There was no room.",
            Late = "late": "It came too late.",
        }
    }

    #[test]
    fn each_reason_has_its_own_count() {
        let tally = Tally::default();
        for reason in [Refused::Late, Refused::Early, Refused::Late] {
            tally.note(reason, "a guest");
        }
        assert_eq!(tally.counts().collect::<Vec<_>>(), [(Refused::Early, 1), (Refused::Late, 2)]);
        assert_eq!(tally.get(Refused::Full), 0);
    }

    #[test]
    fn the_subject_is_not_formatted_when_nothing_logs() {
        Tally::default().note(Refused::Full, fmt::from_fn(|_| panic!("it was formatted")));
    }
}
