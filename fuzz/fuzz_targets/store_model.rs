//! The BlockManager against a model, with I/O faults and damage. The seeded tests run the same model.
#![no_main]

#[path = "../../tests/store/machine.rs"]
mod machine;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| machine::run(bytes, &mut machine::Coverage::default()));
