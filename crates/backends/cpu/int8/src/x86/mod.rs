//! The instruction sets of x86-64.

pub mod amx;
mod avx2;
mod avx512;
mod paired_taps;
mod points;

use remx_kernels::amx::Extension;

use crate::microkernel::InstructionSet;

/// Those that this CPU has, with the best last.
pub fn available() -> Vec<(&'static str, InstructionSet)> {
    let mut sets = Vec::new();
    if !is_x86_feature_detected!("avx2") {
        return sets;
    }
    sets.push(("avx2", avx2::PLAIN));
    if is_x86_feature_detected!("avxvnni") {
        sets.push(("avxvnni", avx2::VNNI));
    }
    if is_x86_feature_detected!("avx512vnni")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
    {
        sets.push(("avx512vnni", avx512::VNNI));
        if Extension::Int8.is_enabled() {
            sets.push(("amx", amx::kernels::<amx::Hardware>()));
        }
    }
    sets
}
