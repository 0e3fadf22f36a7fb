//! Forged groups of packed columns: each is refused, or reads as some table without a fault.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    offheap_fuzz::run_forgeries(bytes, 16);
});
