//! The scheduler's state machine, driven by commands alone.
#![cfg(test)]

mod addresses;
mod deletion;
mod harness;
mod joining;
mod placement;
mod requests;
mod sequences;
mod stored;
