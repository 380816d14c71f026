//! Finds the run that a request goes on with when its results come as text.
//!
//! That is how every agent without a tool API works, and some with one. The history either gains turns,
//! or its last message grows.

use overhear_model::call::{Purpose, ToolCall, ToolOutcome, Wording};
use overhear_model::link::Evidence;

use super::results::tool_with_unique_id;
use super::{Answer, Continued, MAX_CANDIDATES, Request};
use crate::history::Mark;
use crate::ids::RunId;
use crate::index::{Key, Pick};
use crate::open::{Open, Tool};
use crate::text::{Growth, Observation, Phrase, Words, ends_in_observation, is_from_a_person, line_ends};

/// How many bytes at each end of a retold response are searched for its tool calls.
const SEARCHED: usize = 32 << 10;
/// An error that is shared by several tools names the failed one within so many bytes.
const ERROR_OPENING: usize = 256;

/// A run that fits, and the result that the request has for it.
type Fit<'a> = (RunId, Observation<'a>);

/// How a request has a run's last response.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Echo {
    Verbatim,
    Reworded,
    /// As text that has the id of a tool call.
    WithId,
}

pub fn continued(request: &Request, open: &Open) -> Option<Continued> {
    let wording = request.wording()?;
    if open.waiting.is_empty() || !request.history.fresh_results().is_empty() {
        return None;
    }
    // A grown message still follows the model's turn of an earlier step, which another run may be at now.
    let (fits, evidence) = match by_stem(request, wording, open) {
        fits if !fits.is_empty() => (fits, Evidence::History),
        _ => by_turns(request, wording, open)?,
    };
    let [(run, observation)] = fits[..] else { return None };
    Some(Continued { run, evidence, answers: answers(run, observation, wording, evidence, open) })
}

/// Whether a request has a result in its text.
pub fn is_in_mid_run(request: &Request) -> bool {
    let Some(wording) = request.wording().filter(|_| request.clues.may_get_text_results()) else {
        return false;
    };
    // A user may paste an error too.
    let opens_as_result = || Observation::opening(request.news()).is_some_and(|found| !found.is_error());
    let follows_action = match wording.reply_purpose {
        Some(Purpose::Work) => true,
        Some(Purpose::Doubtful) => !is_from_a_person(request.news().trim()),
        Some(Purpose::MaybeFinal | Purpose::Final) | None => false,
    };
    follows_action
        || request.history.reply().is_some() && opens_as_result()
        || request.clues.teaches_actions && ends_in_observation(request.news())
}

/// The runs whose last message has grown into this one, by the most lines in common.
fn by_stem<'a>(request: &Request<'a>, wording: &Wording, open: &Open) -> Vec<Fit<'a>> {
    if wording.cut || !request.clues.may_get_text_results() {
        return Vec::new();
    }
    let (message, history) = (request.news(), &request.history);
    let ends: Vec<_> = line_ends(history.prefix(history.news), message).collect();
    let fits_at = |&(key, end): &(Key, usize)| {
        let runs = candidates(key, request, open)?;
        let rest = &message[end..];
        let (opening, within) = (Observation::opening(rest), Observation::within(rest));
        opening.or(within)?;
        let words = Words::of_ends(rest, SEARCHED);
        let fit = |run| {
            let stem = open.run(run)?.stem.as_deref()?;
            // Before the first result, the last line may be the question, which tells one user from another.
            let is_under_way = open.run(run)?.steps() > 1 || is_over(run, open);
            let growth = stem
                .growth(message, key, &words)
                .filter(|&growth| growth == Growth::Whole || is_under_way)?;
            // A call made through the API need not be retold.
            let is_native = open.latest_tools(run).all(|(_, tool)| !tool.call().in_text);
            let found = opening.filter(|_| is_native).or(within.filter(|_| is_retold(run, &words, open)))?;
            request
                .is_by_agent_of(run, open)
                .then(|| (run, Observation { text: stem.trim(found.text, growth) }))
        };
        Some(runs.into_iter().filter_map(fit).collect::<Vec<_>>()).filter(|fits| !fits.is_empty())
    };
    ends.iter().rev().find_map(fits_at).unwrap_or_default()
}

/// The runs whose last response this request retells as the model's last turn.
fn by_turns<'a>(
    request: &Request<'a>,
    wording: &'a Wording,
    open: &Open,
) -> Option<(Vec<Fit<'a>>, Evidence)> {
    let history = &request.history;
    let (at, _) = history.reply()?;
    let reply = wording.reply.0.as_str();
    let fit = |run, echo| Some((run, result_for(run, echo, wording, open)?));
    if let Some(run) = by_retold_id(reply, open).filter(|&run| request.is_by_agent_of(run, open)) {
        return Some((vec![fit(run, Echo::WithId)?], Evidence::CallId));
    }
    let exact = Mark::Chain(history.prefix(at + 1)).key();
    if open.waiting.pick(exact, request.scope) != Pick::None {
        let runs = candidates(exact, request, open)?;
        return Some((
            runs.into_iter().filter_map(|run| fit(run, Echo::Verbatim)).collect(),
            Evidence::History,
        ));
    }
    // The client has reworded the response, or trimmed the history before it.
    let marks = [Mark::Chain(history.prefix(at))].into_iter().chain(history.tail());
    let runs = marks.into_iter().find_map(|mark| candidates(mark.key(), request, open))?;
    let words = Words::of_ends(reply, SEARCHED);
    let retold =
        runs.into_iter().filter(|&run| request.is_by_agent_of(run, open) && is_retold(run, &words, open));
    Some((retold.filter_map(|run| fit(run, Echo::Reworded)).collect(), Evidence::History))
}

/// The waiting runs under a key. `None` if there are none, or too many.
fn candidates(key: Key, request: &Request, open: &Open) -> Option<Vec<RunId>> {
    let runs: Vec<_> = open.waiting.nearest(key, request.scope).take(MAX_CANDIDATES + 1).collect();
    (1..=MAX_CANDIDATES).contains(&runs.len()).then_some(runs)
}

fn by_retold_id(reply: &str, open: &Open) -> Option<RunId> {
    let tokens = reply.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    let mut ids = tokens
        .filter(|token| token.contains(|c: char| c.is_ascii_digit()) && ToolCall::is_unique_id(token, ""));
    ids.find_map(|id| tool_with_unique_id(id, open)).map(|(_, tool)| tool.run())
}

fn is_retold(run: RunId, text: &Words, open: &Open) -> bool {
    open.latest_tools(run).next().is_some_and(|(_, first)| first.is_retold_in(text))
}

fn result_for<'a>(run: RunId, echo: Echo, wording: &'a Wording, open: &Open) -> Option<Observation<'a>> {
    let news = wording.news.0.trim();
    // Some clients add the result to the model's own turn.
    let in_reply = || Observation::within(&wording.reply.0).filter(|_| echo != Echo::Verbatim);
    let takes = |(_, tool): (_, &Tool)| match tool.purpose() {
        Purpose::Doubtful => !is_from_a_person(news),
        // A call made through the API, and followed by other text than a result, was interrupted.
        _ => tool.call().in_text || echo == Echo::WithId,
    };
    let unlabelled =
        || (!news.is_empty() && open.latest_tools(run).any(takes)).then_some(Observation { text: news });
    let found = Observation::opening(news).or_else(in_reply).or_else(unlabelled)?;
    // After the final answer, only a complaint about it is no new turn.
    (!is_over(run, open) || found.is_error()).then_some(found)
}

fn is_over(run: RunId, open: &Open) -> bool {
    open.latest_tools(run).all(|(_, tool)| tool.purpose() == Purpose::Final)
}

/// One text answers all the tools of a step. With several, it does not show which part is whose.
fn answers(
    run: RunId,
    found: Observation,
    wording: &Wording,
    evidence: Evidence,
    open: &Open,
) -> Vec<Answer> {
    let tools: Vec<_> = open.latest_tools(run).collect();
    let outcome = |tool: &Tool| {
        let has_content = tool.call().arguments.is_some();
        if tools.len() == 1 {
            return found.outcome(!wording.cut, has_content);
        }
        let opening = Words::of(&found.text[..found.text.floor_char_boundary(ERROR_OPENING)]);
        let is_only_one =
            tools.iter().filter(|(_, other)| other.call().name == tool.call().name).count() == 1;
        let is_named = is_only_one && opening.contains(Phrase::of(&tool.call().name));
        ToolOutcome {
            failure: found.outcome(false, false).failure.filter(|_| is_named),
            ..ToolOutcome::default()
        }
    };
    tools.iter().map(|&(id, tool)| Answer { tool: id, outcome: outcome(tool), evidence }).collect()
}
