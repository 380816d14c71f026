//! A code agent's block. All the code of one response is one call of the tool `code`.

use super::{Lessons, Written, between};

const TAGS: [&str; 4] = ["code", "execute", "execute_ipython", "execute_bash"];
const LANGUAGES: [&str; 7] = ["py", "python", "ipython", "bash", "sh", "shell", "tool_code"];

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
    let concludes = code.lines().any(|line| line.starts_with("final_answer("));
    let may_conclude = code.contains("final_answer(");
    Some(Written {
        name: "code".to_owned(),
        arguments: serde_json::Value::from(code).to_string(),
        doubtful: may_conclude || !lessons.observations,
        concludes,
    })
}
