//! Any table under any filter: packed and plain blocks both give a model's answer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    offheap_fuzz::run_scans(bytes, &[256, 256, 300, 700, 2100]);
});
