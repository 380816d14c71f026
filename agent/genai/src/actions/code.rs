//! A code agent's block. All the code of one response is one call of the tool `code`.

use overhear_model::call::{Purpose, ToolCall};
use overhear_model::content::Text;

use super::{Lessons, MAX_ACTIONS, Written, between};

const TAGS: [&str; 4] = ["code", "execute", "execute_ipython", "execute_bash"];
const LANGUAGES: [&str; 7] = ["py", "python", "ipython", "bash", "sh", "shell", "tool_code"];
const FINAL_WORDS: [&str; 2] = ["final_answer", "final_output"];
const MAX_HANDED_ON: usize = 2 << 10;

pub fn read(answer: &str, lessons: &Lessons) -> Option<Written> {
    if !lessons.teaches_code() {
        return None;
    }
    let mut blocks: Vec<String> = Vec::new();
    for tag in TAGS.into_iter().filter(|tag| lessons.teaches_tag(tag)) {
        blocks.extend(
            between(answer, &format!("<{tag}>"), &format!("</{tag}>")).map(|code| code.trim().to_owned()),
        );
    }
    if blocks.is_empty() {
        let fenced = answer.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        let runnable = fenced.filter(|(language, _)| LANGUAGES.contains(&language.trim()));
        blocks.extend(runnable.map(|(_, code)| code.trim().to_owned()));
    }
    let code = Some(blocks.join("\n")).filter(|code| !code.is_empty())?;
    let lower = code.to_ascii_lowercase();
    let may_conclude = FINAL_WORDS.iter().any(|word| lower.contains(word));
    let evidence = may_conclude.then(|| handed_on(&code));
    let only_answers =
        code.lines().any(|line| line.starts_with("final_answer(")) && evidence == Some(Vec::new());
    let purpose = match (only_answers, may_conclude) {
        (true, _) => Purpose::Final,
        (_, true) => Purpose::MaybeFinal,
        _ if lessons.observations => Purpose::Work,
        _ => Purpose::Doubtful,
    };
    Some(Written {
        name: "code".to_owned(),
        arguments: serde_json::Value::from(code).to_string(),
        purpose,
        evidence,
    })
}

/// The strings that code gives to a function as its first argument, but for the answer itself.
fn handed_on(code: &str) -> Vec<Text> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let argument = |(at, _): (usize, &str)| {
        let function = code[..at].rsplit(|c| !is_name(c)).next()?;
        let rest = code[at + 1..].trim_start().trim_start_matches(is_name).trim_start_matches(['=', ' ']);
        let quote = rest.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
        let (text, _) = rest.trim_start_matches(quote).split_once(quote)?;
        let is_work = !["", "print"].contains(&function) && !ToolCall::is_final_name(function);
        (is_work && text.len() <= MAX_HANDED_ON).then(|| Text(text.to_owned()))
    };
    code.match_indices('(').filter_map(argument).take(MAX_ACTIONS).collect()
}
