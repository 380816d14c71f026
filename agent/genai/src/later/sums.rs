//! Sums up the answers of a large batch, whose spans would come faster than any output could take them.
//!
//! Each answer is priced by itself first, since rates can depend on a request's size.

use overhear_model::call::{Call, CallEvent, CallKind, Clues, Cost, Inference};
use overhear_model::heap_size;

use crate::apis::hosted;
use crate::context::Context;

/// So many answers of one download get a span of their own.
const MAX_SINGLE: u64 = 1000;
const MAX_SUMS: usize = 32;
/// No table has rates for this tier. A sum that has no cost must not be priced later as one long request.
const SUMMED_TIER: &str = "summed_batch";

#[derive(Default)]
pub struct Sums {
    singles: u64,
    /// One for each model, and for each way in which its figures are known.
    calls: Vec<Call>,
}

heap_size!(Sums { calls });

impl Sums {
    /// Takes the events of an answer that has just finished off the end of the queue, unless it stays single.
    pub fn take_last(&mut self, context: &mut Context) {
        if self.singles < MAX_SINGLE {
            return self.singles += 1;
        }
        let Some(CallEvent::Finished(call)) = context.events.back() else { return };
        let Some(answer) = call.inference() else { return };
        let has_room = self.calls.len() < MAX_SUMS;
        match self.calls.iter_mut().find(|sum| sum.inference().is_some_and(|sum| is_alike(sum, answer))) {
            Some(sum) => {
                sum.end = call.end;
                sum.inference_mut().into_iter().for_each(|sum| add_to(sum, answer));
            }
            None if has_room => self.calls.push(begin(call, answer)),
            None => return,
        }
        let id = call.id;
        context.events.pop_back();
        let requested = context.events.pop_back();
        debug_assert!(matches!(requested, Some(CallEvent::Requested(call)) if call.id == id));
    }

    pub fn flush(&mut self, context: &mut Context) {
        for call in self.calls.drain(..).map(Box::new) {
            context.events.extend([CallEvent::Requested(call.clone()), CallEvent::Finished(call)]);
        }
    }
}

/// A sum has only what all of its answers share, and their figures.
fn begin(call: &Call, answer: &Inference) -> Call {
    let mut sum = Inference {
        operation: answer.operation,
        provider: answer.provider.clone(),
        response_model: answer.response_model.clone(),
        usage: answer.usage,
        usage_missing: answer.usage_missing,
        cost: answer.cost.clone(),
        cost_at_least: answer.cost_at_least.clone(),
        terms: answer.terms.clone(),
        summed_answers: Some(1),
        ..Inference::default()
    };
    sum.terms.units.clear();
    sum.terms.parts.clear();
    if sum.cost.is_none() {
        sum.terms.tier = Some(SUMMED_TIER.to_owned());
    }
    Call { kind: CallKind::Model(Box::new(sum)), clues: Clues::default(), ..call.clone() }
}

fn is_alike(sum: &Inference, answer: &Inference) -> bool {
    let source = |cost: &Option<Cost>| cost.as_ref().map(|cost| cost.source.clone());
    sum.operation == answer.operation
        && sum.response_model == answer.response_model
        && sum.usage_missing == answer.usage_missing
        && source(&sum.cost) == source(&answer.cost)
        && source(&sum.cost_at_least) == source(&answer.cost_at_least)
}

fn add_to(sum: &mut Inference, answer: &Inference) {
    sum.summed_answers = sum.summed_answers.map(|count| count + 1);
    sum.usage = hosted::sum(sum.usage, answer.usage);
    for (total, cost) in [(&mut sum.cost, &answer.cost), (&mut sum.cost_at_least, &answer.cost_at_least)] {
        if let (Some(total), Some(cost)) = (total, cost) {
            total.usd += cost.usd;
        }
    }
}
