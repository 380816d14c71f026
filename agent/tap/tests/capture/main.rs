//! Reads captures that are built here, packet by packet.

mod files;
mod links;
mod support;
mod tcp;
mod tls;
