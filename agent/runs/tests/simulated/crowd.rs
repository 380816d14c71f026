//! Many runs at once, of several tenants that ask the same questions and use the same short arguments.

use std::collections::HashMap;
use std::time::Duration;

use crate::sim::*;

const TENANTS: [&str; 5] = ["billing", "support", "search", "travel", "legal"];
const CITIES: [&str; 6] = ["Oslo", "Rome", "hello", "New York", "yes", "San Francisco"];
const TOPICS: [&str; 4] = [
    "refund rules for parcels",
    "weather on the coast",
    "opening hours of museums",
    "visa forms for students",
];

/// SplitMix64.
struct Random(u64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    UniqueIds,
    CountedIds,
    TextTurns,
    GrowingMessage,
}

/// One conversation. A user's has sub-agents stacked on it while their tools are open.
struct Agent {
    /// Of the conversation, and of the one whose tool started it.
    number: usize,
    parent: Option<usize>,
    chat: Chat,
    style: Style,
    steps_left: u64,
    in_flight: Option<Call>,
}

/// What the spans say, beside what really happened.
#[derive(Debug, Default)]
pub struct Score {
    pub calls: usize,
    pub conversations: usize,
    /// Those whose calls are all in one run, under the right parent if there is one.
    pub whole: usize,
    /// Calls in another conversation's run, and sub-agents under another conversation.
    pub wrong_parents: usize,
    /// Runs whose total is not their conversation's, and that don't say so.
    pub unmarked_totals: usize,
    #[allow(dead_code, reason = "only the benchmark reads it")]
    pub time: Duration,
}

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

fn user(number: usize, random: &mut Random) -> Agent {
    let style = random.pick(&[
        Style::UniqueIds,
        Style::UniqueIds,
        Style::CountedIds,
        Style::TextTurns,
        Style::GrowingMessage,
    ]);
    let question = match random.below(4) {
        0 => random.pick(&CITIES).to_owned(),
        1 => format!("Tell me about {}", random.pick(&TOPICS)),
        _ => format!("Where is order {number} from {}?", random.pick(&CITIES)),
    };
    let name = format!("{style:?}");
    let chat = match style {
        Style::UniqueIds | Style::CountedIds => Chat::new(&name, &question),
        Style::TextTurns => Chat::acting(&name, &question),
        Style::GrowingMessage => Chat::acting(&name, &format!("Use tools.\nQuestion: {question}\nThought:")),
    };
    let tenant = random.below(TENANTS.len());
    let chat =
        Chat { service: TENANTS[tenant], process: (1000 + 2 * tenant + random.below(2)) as u64, ..chat };
    Agent { number, parent: None, chat, style, steps_left: 1 + random.below(3) as u64, in_flight: None }
}

/// Ends an agent's call. Gives the prompt of the sub-agent that its tool starts, if it does.
fn respond(sim: &mut Sim, agent: &mut Agent, call: Call, random: &mut Random) -> Option<String> {
    let (argument, delegates) = match random.below(6) {
        0 => (format!("all about parcel {} in {}", call.id.0, random.pick(&CITIES)), true),
        1 => (random.pick(&TOPICS).to_owned(), true),
        _ => (random.pick(&CITIES).to_owned(), false),
    };
    let reply = match agent.style {
        _ if agent.steps_left == 0 => text("Done."),
        Style::UniqueIds => ask("search", &argument),
        Style::CountedIds => Reply::Tools(vec![tool("call_0", "search", &argument)]),
        Style::TextTurns | Style::GrowingMessage => act("search", &argument),
    };
    agent.chat.hear(&mut sim.finish(call, &reply));
    match agent.style {
        Style::TextTurns => _ = agent.chat.user("Observation: ok"),
        Style::GrowingMessage => {
            let (said, prompt) = (agent.chat.rewind(1), agent.chat.rewind(1));
            agent.chat.user(&format!("{prompt} hm\n{said}\nObservation: ok\nThought:"));
        }
        Style::UniqueIds | Style::CountedIds => {}
    }
    (delegates && agent.steps_left > 0 && agent.parent.is_none())
        .then(|| format!("Research this: {argument}."))
}

/// Starts all `users` at once, and lets them take their steps in a random order.
pub fn simulate(users: usize, seed: u64, mut sim: Sim) -> Score {
    let mut random = Random(seed);
    let mut stacks: Vec<_> = (0..users).map(|number| vec![user(number, &mut random)]).collect();
    let mut parents = vec![None; users];
    let mut makers = HashMap::new();
    let mut turn = 0;
    while !stacks.is_empty() {
        let at = if turn < users { turn } else { random.below(stacks.len()) };
        turn += 1;
        let agent = stacks[at].last_mut().unwrap();
        let Some(call) = agent.in_flight.take() else {
            agent.in_flight = Some(sim.request(agent.chat.call()));
            continue;
        };
        makers.insert(format!("response {}", call.id.0), agent.number);
        let prompt = respond(&mut sim, agent, call, &mut random);
        if agent.steps_left == 0 {
            stacks[at].pop();
        } else {
            agent.steps_left -= 1;
            if let Some(prompt) = prompt {
                let chat = Chat {
                    service: agent.chat.service,
                    process: agent.chat.process,
                    ..Chat::new("sub", &prompt)
                };
                let (number, parent, steps_left) =
                    (parents.len(), Some(agent.number), random.below(2) as u64);
                parents.push(parent);
                stacks[at].push(Agent {
                    number,
                    parent,
                    chat,
                    style: Style::UniqueIds,
                    steps_left,
                    in_flight: None,
                });
            }
        }
        if stacks[at].is_empty() {
            stacks.swap_remove(at);
        }
    }
    score(sim.shutdown(), &makers, &parents)
}

fn score(sim: &Sim, makers: &HashMap<String, usize>, parents: &[Option<usize>]) -> Score {
    let mut score =
        Score { calls: makers.len(), conversations: parents.len(), time: sim.time, ..Score::default() };
    let by_id: HashMap<_, _> = sim.spans.iter().map(|span| (span.context.span, span)).collect();
    let mut owners = HashMap::new();
    let mut runs_of = vec![Vec::new(); parents.len()];
    let mut tokens = vec![0; parents.len()];
    for (span, model) in sim.model_spans() {
        let maker = makers[model.inference.response_id.as_ref().unwrap()];
        [Some(maker), parents[maker]].into_iter().flatten().for_each(|number| tokens[number] += 100);
        let run = span.parent.unwrap_or(span.context.span);
        score.wrong_parents += usize::from(*owners.entry(run).or_insert(maker) != maker);
        runs_of[maker].push(run);
    }
    let mut is_placed = vec![true; parents.len()];
    for (span, run) in sim.run_spans() {
        let maker = owners[&span.context.span];
        let mut above = std::iter::successors(span.parent, |id| by_id[id].parent);
        let parent = above.find_map(|id| owners.get(&id).copied());
        score.wrong_parents += usize::from(parent.is_some() && parent != parents[maker]);
        is_placed[maker] &= parent == parents[maker];
        let is_marked = run.joined_late || run.unplaced_calls.is_some() || run.unanswered_tool_calls > 0;
        score.unmarked_totals += usize::from(run.total.input_tokens != Some(tokens[maker]) && !is_marked);
    }
    let is_one_run = |runs: &Vec<SpanId>| runs.iter().all(|run| *run == runs[0]);
    score.whole =
        runs_of.iter().zip(is_placed).filter(|(runs, is_placed)| *is_placed && is_one_run(runs)).count();
    score
}

#[test]
fn a_thousand_runs_at_once_have_no_wrong_parent() {
    for seed in 0..4 {
        let score = simulate(1000, seed, Sim::new());
        println!("{score:?}");
        assert_eq!((score.wrong_parents, score.unmarked_totals), (0, 0), "seed {seed}: {score:?}");
        assert!(score.calls > 3000 && score.whole * 4 > score.conversations * 3, "seed {seed}: {score:?}");
    }
}
