//! Turns HTTP events into provider-neutral calls.
