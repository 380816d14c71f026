//! Turns byte streams into HTTP events.
