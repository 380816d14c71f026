//! Kubernetes scopes and metadata.
