//! The operators behind Python's arithmetic and comparisons on an `NDArray`.

use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use remx::graph::amp;
use remx::{Array, Attrs, Op};

use crate::amp::Autocast;
use crate::array::PyArray;
use crate::classes::{check_same_kind, wrap_array};
use crate::deferred_compute::{defer, is_deferred_compute};
use crate::errors::{guard, sized};
use crate::recent::RecentOps;
use crate::text;

type Object<'py> = Bound<'py, PyAny>;

/// The names of the operators for one of Python's.
pub struct Arithmetic {
    two_arrays: &'static str,
    number_on_right: &'static str,
    number_on_left: &'static str,
    /// The first of those, which has no attributes and so is built once.
    op: OnceLock<Op>,
    /// The other two, with the latest numbers.
    with_number: [RecentOps; 2],
}

macro_rules! arithmetic {
    ($($NAME:ident: $two_arrays:ident, $number_on_right:ident, $number_on_left:ident;)*) => {$(
        pub static $NAME: Arithmetic = Arithmetic {
            two_arrays: stringify!($two_arrays),
            number_on_right: stringify!($number_on_right),
            number_on_left: stringify!($number_on_left),
            op: OnceLock::new(),
            with_number: [RecentOps::new(), RecentOps::new()],
        };
    )*};
}

arithmetic! {
    ADD: broadcast_add, _plus_scalar, _plus_scalar;
    SUB: broadcast_sub, _minus_scalar, _rminus_scalar;
    MUL: broadcast_mul, _mul_scalar, _mul_scalar;
    DIV: broadcast_div, _div_scalar, _rdiv_scalar;
    MOD: broadcast_mod, _mod_scalar, _rmod_scalar;
    POW: broadcast_power, _power_scalar, _rpower_scalar;
    EQ: broadcast_equal, _equal_scalar, _equal_scalar;
    NE: broadcast_not_equal, _not_equal_scalar, _not_equal_scalar;
    LT: broadcast_lesser, _lesser_scalar, _greater_scalar;
    LE: broadcast_lesser_equal, _lesser_equal_scalar, _greater_equal_scalar;
    GT: broadcast_greater, _greater_scalar, _lesser_scalar;
    GE: broadcast_greater_equal, _greater_equal_scalar, _lesser_equal_scalar;
}

impl Arithmetic {
    /// `this ∘ other`, or if `reversed`, `other ∘ this`.
    #[inline]
    pub fn apply<'py>(&self, this: &Bound<'py, PyArray>, other: &Object<'py>, reversed: bool) -> PyResult<Object<'py>> {
        if is_deferred_compute() {
            let names = [self.two_arrays, self.number_on_right, self.number_on_left];
            return defer(other.py(), "arithmetic", (names, this, other, reversed));
        }
        let result =
            self.dispatch(PyArray::operand(this)?, other, reversed, |op, inputs| match Autocast::current() {
                Some(autocast) => autocast.call(op, inputs, Op::call_one),
                None => op.call_one(inputs),
            })?;
        wrap_array(other.py(), result, false)
    }

    /// `this ∘= other`.
    pub fn update(&self, this: &Bound<PyArray>, other: &Object) -> PyResult<()> {
        check_same_kind(this, other)?;
        let this = PyArray::for_writing(this)?;
        self.dispatch(this, other, false, |op, inputs| match inputs {
            [_, other] if Autocast::current().is_some() => {
                op.call_into(&[this, &amp::cast_like(other, this)?], &[this])
            }
            _ => op.call_into(inputs, &[this]),
        })
    }

    /// Chooses the operator that suits `other`, and hands it to `run` with its inputs.
    #[inline]
    fn dispatch<R: Send>(
        &self,
        this: &Array,
        other: &Object,
        reversed: bool,
        run: impl FnOnce(&Op, &[&Array]) -> remx::Result<R> + Send,
    ) -> PyResult<R> {
        let py = other.py();
        if let Ok(other) = other.cast::<PyArray>() {
            let other = PyArray::operand(other)?;
            let op = self.op_for_arrays()?;
            let inputs = if reversed { [other, this] } else { [this, other] };
            return sized(py, this.size().max(other.size()), || run(op, &inputs));
        }
        if !text::is_number(other)? {
            let given = other.get_type();
            let message = format!("an NDArray cannot be combined with {given}. Convert it with mx.nd.array");
            return Err(PyTypeError::new_err(message));
        }
        let name = if reversed { self.number_on_left } else { self.number_on_right };
        let attrs = Attrs::from_iter([("scalar", text::of_value(other, false)?)]);
        let op = guard(|| self.with_number[usize::from(reversed)].get(attrs, |attrs| Op::new(name, attrs)))?;
        sized(py, this.size(), || run(&op, &[this]))
    }

    #[inline]
    fn op_for_arrays(&self) -> PyResult<&Op> {
        if let Some(op) = self.op.get() {
            return Ok(op);
        }
        let op = guard(|| Op::new(self.two_arrays, Attrs::default()))?;
        Ok(self.op.get_or_init(|| op))
    }
}
