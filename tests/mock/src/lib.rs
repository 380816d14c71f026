//! A scripted LLM provider for tests, benchmarks and the demo.
