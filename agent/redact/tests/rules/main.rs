//! Tests of the rules, through the public interface.

mod ordinary;
mod properties;
mod secrets;

use overhear_redact::Redactor;

fn redact(text: &str) -> String {
    Redactor::default().redact(text).into_owned()
}
