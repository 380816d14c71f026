//! Tool calls in text, forced tools, and what is kept of a request's wording.

use overhear_genai::Config;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::*;

const REACT: &str = "Use this format:\nAction: a tool\nAction Input: its input\nObservation: its result";
const BLOB: &str = "Call a tool with a JSON blob that has an \"action\" and an \"action_input\".";
const HERMES: &str = "Put each function call within <tool_call></tool_call> tags.";
const TAGS: &str =
    "Tool use is written in XML: <read_file>\n<path>File</path>\n</read_file>. Use <answer></answer>.";
const CODE: &str = "Write code:\n<code>\nprint(1)\n</code>\nObservation: 1";
const FENCES: &str = "Put commands in a ```bash block. They will be executed.";

fn chat(messages: Value, answer: &str) -> Script {
    let choice = json!({"message": {"content": answer}, "finish_reason": "stop"});
    post(CHAT, json!({"model": "m", "messages": messages})).answer(json!({"choices": [choice]}))
}

fn instructed(system: &str, answer: &str) -> Script {
    chat(json!([{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]), answer)
}

/// Each as its name and arguments, then a mark for its purpose.
fn actions(script: &Script) -> Vec<String> {
    let call = script.call();
    assert_eq!(model(&call).tool_calls, []);
    let show = |Action { call, purpose }: Action| {
        let mark = match purpose {
            Purpose::Work => "",
            Purpose::Doubtful => "?",
            Purpose::MaybeFinal => "?!",
            Purpose::Final => "!",
        };
        format!("{} {}{mark}", call.name, call.arguments.unwrap().0)
    };
    call.clues.actions.into_iter().map(show).collect()
}

fn requested(script: &Script) -> Clues {
    let mut rig = Rig::new(Config { content: false, ..config() });
    rig.play(script);
    let Some(CallEvent::Requested(call)) = rig.genai.poll() else { panic!("no request") };
    let Some(CallEvent::Finished(finished)) = rig.genai.poll() else { panic!("no end") };
    assert_eq!(finished.clues.wording, None, "the text outlived its request");
    call.clues
}

#[test]
fn each_format_is_read_where_the_prompt_teaches_it() {
    let fields = "[[ ## next_tool_name ## ]]\n{name}\n\n[[ ## next_tool_args ## ]]\n{args}";
    let functions = "Call functions so: <function=name><parameter=key>value</parameter></function>";
    let cases = [
        (REACT, "I need it.\nAction: weather\nAction Input: Oslo", r#"weather "Oslo""#),
        (
            REACT,
            "**Action:** Search the web\n**Action Input:** ```json\n{\"q\": 1}\n```",
            r#"Search the web {"q": 1}"#,
        ),
        (REACT, "Thought 1: hm\nAction 1: Search[Oslo]", r#"Search "Oslo""#),
        (REACT, "Action: x\nAction Input: 1\nObservation: 2\nFinal Answer: 2", r#"x "1"?"#),
        (
            fields,
            "[[ ## next_tool_name ## ]]\nx\n\n[[ ## next_tool_args ## ]]\n{}\n\n[[ ## completed ## ]]",
            "x {}",
        ),
        (BLOB, "Action:\n```\n{\"action\": \"x\", \"action_input\": {\"a\": 1}}\n```", r#"x {"a": 1}"#),
        (
            r#"Reply with a "command" that has a "name" and "args"."#,
            r#"{"command": {"name": "x", "args": {}}}"#,
            "x {}?",
        ),
        (HERMES, "<tool_call>\n{\"name\": \"x\", \"arguments\": {\"a\": 1}}", r#"x {"a": 1}"#),
        (functions, "<function=x>\n<parameter=a>1</parameter>\n</function>", r#"x {"a":"1"}"#),
        ("Use <tool></tool> and <tool_input></tool_input>.", "<tool>x</tool><tool_input>Oslo", r#"x "Oslo""#),
        (
            TAGS,
            "Let me look.\n<read_file>\n<path>a.txt</path>\n</read_file>",
            r#"read_file {"path":"a.txt"}?"#,
        ),
        (CODE, "Thought: so\n<code>\nprint(2)\n", r#"code "print(2)""#),
        (CODE, "<code>\nfinal_answer(2)\n</code>", r#"code "final_answer(2)"!"#),
        (CODE, "<code>\nfinal_answer(ask(task='Why'))", r#"code "final_answer(ask(task='Why'))"?!"#),
        (REACT, "Action: Finish[21]", r#"Finish "21"!"#),
        (FENCES, "So:\n```bash\nls\n```", r#"code "ls"?"#),
    ];
    for (system, answer, action) in cases {
        assert_eq!(actions(&instructed(system, answer)), [action], "{answer}");
        assert_eq!(actions(&instructed("You help with tools and code.", answer)), [""; 0], "{answer}");
    }
    let twice = "<tool_call>{\"name\": \"x\", \"arguments\": {}}</tool_call>\n".repeat(2);
    assert_eq!(actions(&instructed(HERMES, &twice)), ["x {}"; 2]);
}

#[test]
fn code_that_answers_keeps_only_the_strings_that_it_hands_to_other_functions() {
    let code =
        "<code>\nnote = 'A long note'\nprint('Now')\nx = ask(task=\"Find it\")\nfinal_answer('It is so')";
    let texts = instructed(CODE, code).call().clues.actions.remove(0).call.argument_texts;
    assert_eq!(texts.iter().map(|text| &*text.0).collect::<Vec<_>>(), ["Find it"]);
}

#[test]
fn these_answers_are_no_actions() {
    let cases = [
        (REACT, "Thought: I know.\nFinal Answer: 21"),
        (REACT, "Action: None\nAction Input: none"),
        (REACT, "Action: call your mother more often"),
        (REACT, "<think>\nAction: x\nAction Input: 1</think>No need."),
        (BLOB, r#"{"action": "Final Answer", "action_input": "21"}"#),
        (TAGS, "<answer><path>a.txt</path></answer>"),
        ("Extract <person><name></name></person> from tool manuals.", "<person><name>Ada</name></person>"),
        ("Put code in a ```python block.", "```python\nprint(1)\n```"),
        (FENCES, "```json\n{}\n```"),
    ];
    for (system, answer) in cases {
        assert_eq!(actions(&instructed(system, answer)), [""; 0], "{answer}");
    }
    let pasted =
        json!([{"role": "user", "content": "Why will this be executed twice?\n```python\nf()\n```"}]);
    assert_eq!(actions(&chat(pasted, "```python\ng()\n```")), [""; 0]);
}

#[test]
fn the_first_message_may_teach_and_a_retold_action_is_noticed() {
    let action = "Action: x\nAction Input: 1";
    assert_eq!(actions(&chat(json!([{"role": "user", "content": REACT}]), action)), [r#"x "1""#]);
    let turns = [("user", REACT), ("assistant", action), ("user", "Observation: \"2\""), ("user", "Go on")];
    let clues =
        requested(&chat(turns.map(|(role, content)| json!({"role": role, "content": content})).into(), ""));
    let Wording { reply, news, cut, reply_purpose, .. } = *clues.wording.unwrap();
    assert_eq!(
        (&*reply.0, &*news.0, cut, reply_purpose),
        (action, "Observation: \"2\"\nGo on", false, Some(Purpose::Work))
    );
}

#[test]
fn only_the_ends_of_a_long_prompt_are_kept_unless_it_may_grow() {
    for (opening, is_kept) in [("Sum this up.", false), (REACT, true)] {
        let prompt = format!("{opening}\n{}The end.", "Words \"and\" more.\n".repeat(10_000));
        let wording = requested(&chat(json!([{"role": "user", "content": prompt}]), "")).wording.unwrap();
        let news = wording.news.0;
        assert!(news.starts_with(opening) && news.ends_with("The end."));
        assert_eq!((wording.cut, news == prompt, news.len() < 9000), (!is_kept, is_kept, !is_kept));
    }
}

#[test]
fn a_forced_tool_is_known_in_each_api() {
    let forces = |url: &str, tools: usize, choice: Value| {
        let offered = vec![json!({"type": "function", "name": "f"}); tools];
        let mut request = match url {
            GEMINI => json!({"contents": [], "tools": [{"functionDeclarations": offered}]}),
            _ => json!({"model": "m", "messages": [], "tools": offered}),
        };
        request.as_object_mut().unwrap().extend(choice.as_object().unwrap().clone());
        post(url, request).respond(500, &[], "").call().clues.forces_tool
    };
    let gemini = |names| json!({"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": names}}});
    let bedrock =
        |choice| json!({"toolConfig": {"tools": [{"toolSpec": {"name": "f"}}], "toolChoice": choice}});
    assert!(forces(CHAT, 2, json!({"tool_choice": {"type": "function", "function": {"name": "f"}}})));
    assert!(forces(CHAT, 1, json!({"tool_choice": "required"})));
    assert!(forces(RESPONSES, 2, json!({"tool_choice": {"type": "function", "name": "f"}})));
    assert!(forces(MESSAGES, 2, json!({"tool_choice": {"type": "tool", "name": "f"}})));
    assert!(forces(GEMINI, 2, gemini(json!(["f"]))));
    assert!(forces("h/model/m/converse", 0, bedrock(json!({"tool": {"name": "f"}}))));
    assert!(!forces(CHAT, 2, json!({"tool_choice": "required"})));
    assert!(!forces(MESSAGES, 1, json!({"tool_choice": {"type": "auto"}})));
    assert!(!forces(GEMINI, 2, gemini(json!(["f", "g"]))));
}

#[test]
fn an_agents_hash_leaves_out_what_changes_from_run_to_run() {
    let hash = |system: &str, tools: &[&str]| {
        let tools: Vec<_> = tools.iter().map(|name| json!({"function": {"name": name}})).collect();
        let request = json!({"messages": [{"role": "system", "content": system}], "tools": tools});
        post(CHAT, request).respond(500, &[], "").call().clues.agent_hash.unwrap()
    };
    let one = hash(
        "You book trips. It is Monday, 4 May 2026, 9:15. The user is Ada.\nFolder /home/a, ticket 7f3a",
        &["a", "b"],
    );
    let two =
        "You book trips. It is Friday, 31 July 2026, 17:02. The user is Grace H.\nFolder /srv/b, ticket 11c9";
    assert_eq!(one, hash(two, &["b", "a"]));
    assert_ne!(one, hash(two, &["a", "c"]));
    assert_ne!(one, hash(&two.replace("book", "cancel"), &["a", "b"]));
    assert_ne!(hash("You are agent 1.", &[]), hash("You are agent 2.", &[]));
}

#[test]
fn a_result_that_opens_as_an_error_has_failed() {
    let outcome = |content: Value| {
        let request = json!({"messages": [{"role": "tool", "tool_call_id": "1", "content": content}]});
        post(CHAT, request).respond(500, &[], "").call().clues.results[0].outcome.clone()
    };
    for failed in [
        json!("\nError: no"),
        json!([{"type": "text", "text": "{\"error\": \"no\"}"}]),
        json!({"error": "no"}),
    ] {
        assert_eq!(outcome(failed).failure, Some(Failure::Inferred));
    }
    let (data, receipt) = (outcome(json!("No error")), outcome(json!("OK")));
    assert_eq!((data.failure, data.hash.is_some(), receipt.hash), (None, true, None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_mix_of_formats_gives_only_actions_with_names_and_json(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "Action:", "Action Input:", "Observation:", "\n", " ", "é", "x", "{", "}", "[", "(", ":", "\"action\":\"x\",",
            "\"action_input\":1", "```", "bash", "<code>", "</code>", "<tool_call>", "<read_file>", "</read_file>", "<path>",
            "</path>", "<", ">", "</", "'", "\\",
        ]), 0..24),
    ) {
        let system = [REACT, BLOB, HERMES, TAGS, CODE, FENCES].join("\n");
        for Action { call, .. } in instructed(&system, &pieces.concat()).call().clues.actions {
            prop_assert!(call.name.starts_with(char::is_alphabetic) && call.arguments_hash.is_some());
            let arguments = call.arguments.unwrap().0;
            prop_assert!(arguments.starts_with(['{', '"']), "{}", arguments);
        }
    }
}
