//! Running totals along each row.

use remx_ir::primitive::Reducer;
use remx_kernels::pool::{self, GRAIN};
use remx_runtime::{Operand, Output};

use crate::lanes::Lane;

pub fn run<T: Lane>(how: Reducer, input: &Operand, out: &mut Output) {
    let x = input.values::<T>();
    let width = input.row_len();
    let chunk = GRAIN.next_multiple_of(width);
    pool::for_each_chunk(out.values::<T>(), chunk, |task, out| {
        for (x, out) in x[task * chunk..].chunks(width).zip(out.chunks_mut(width)) {
            let mut total = T::identity(how);
            for (out, &x) in out.iter_mut().zip(x) {
                total = total.combine(how, x);
                *out = total;
            }
        }
    });
}
