//! Shows what unmodified LLM programs do, as OpenTelemetry traces and metrics.
fn main() {}
