//! Joins calls into retries, tool executions, runs and sessions.
