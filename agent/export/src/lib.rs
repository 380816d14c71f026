//! Exports spans and metrics, and reads span files.
