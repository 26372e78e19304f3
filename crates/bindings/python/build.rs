//! Has the linker gather the code that runs once, at start-up, and the code that hardly ever runs. Scattered among the
//! rest, they keep a megabyte more of the library in memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // GNU ld does so anyway, and ignores the option. Zig refuses it.
    let has_default_linker = env::var_os("RUSTC_LINKER").is_none();
    if has_default_linker && env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,keep-text-section-prefix");
    }
}
