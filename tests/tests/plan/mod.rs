//! A client that posts requests which the test spells out.

use std::process::Command;

use overhear_tests::*;
use tempfile::NamedTempFile;

pub struct Plan(NamedTempFile);

impl Plan {
    /// tests/clients/post_plan.py describes `plan`.
    pub fn new(plan: Value) -> Result<Self> {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, plan.to_string())?;
        Ok(Self(file))
    }

    pub fn client(&self, mock: &Mock) -> Command {
        let mut command = system_python(mock, "post_plan.py");
        command.arg(self.0.path());
        command
    }
}

pub fn chat(prompt: &str) -> Value {
    json!({"body": {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}})
}
