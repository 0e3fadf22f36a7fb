//! The BlockManager against a model, with I/O faults and damage. The seeded tests run the same model.
#![no_main]

#[path = "../../tests/store/machine.rs"]
mod machine;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // One step of a run with batches handles hundreds of blocks, so a long one would be taken for a hang.
    let len = if machine::has_batches(bytes) { bytes.len().min(128) } else { bytes.len() };
    machine::run(&bytes[..len], &mut machine::Coverage::default());
});
