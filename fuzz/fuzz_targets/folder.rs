//! Forged persistent folders: each opens, and its blocks are refused or read safely.
#![no_main]

#[path = "../../tests/store/forgery.rs"]
mod forgery;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // With many changes, the first check would refuse nearly every block.
    forgery::read_forged(&bytes[..bytes.len().min(35)]);
});
