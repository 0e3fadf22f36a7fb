//! Sets `cfg(address_sanitizer)`, because `cfg(sanitize)` is not stable.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(address_sanitizer, shuttle)");
    if std::env::var("CARGO_CFG_SANITIZE").is_ok_and(|sanitizers| sanitizers.split(',').any(|name| name == "address")) {
        println!("cargo::rustc-cfg=address_sanitizer");
    }
}
