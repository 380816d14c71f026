//! Scopes processes, attaches probes and yields their bytes.
