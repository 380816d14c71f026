//! Tests of `Wire` through its public interface, in one binary.

mod bodies;
mod http1;
mod support;
