//! Finding, counting and checking values. The shapes of most of these results are data.

use crate::domain::Domain;
use crate::prelude::*;
use crate::tensor::repeat::along_or_flat;

#[derive(Attrs)]
struct Demand {
    /// What the error says.
    #[attr(default = "Constraint violated.".into())]
    msg: String,
}

#[derive(Attrs)]
struct Grid {
    /// The shape that the positions lie in.
    shape: Dims,
}

/// The coordinates of row-major positions, along a new first axis.
fn unravel(positions: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as i64).collect::<Vec<_>>();
    let column = |values: &[i64]| Tensor::vector(values)?.along(0, positions.rank() + 1);
    let lens = column(&shape.iter().map(|&len| len as i64).collect::<Vec<_>>())?;
    map([&lens, &column(&strides)?, positions], |[len, stride, at]| (at / stride).modulo(len))
}

rows! {
    /// True if no element is zero, and otherwise an error.
    _npx_constraint_check (input) Demand = |demand, args| {
        let [failures] = sum_many([&args[0].detach()], &[], |[x]| [x.eq(0.0)])?;
        map_to(DType::Bool, [&Domain::Zero.assert(&failures, &demand.msg)?], |[count]| count.eq(0.0))
    }, Fixed(DType::Bool);
    /// The coordinates of row-major positions, along a new first axis.
    _npi_unravel_index (indices) Grid = |Grid { shape }, args| {
        let size = Layout::row_major(shape)?.size() as i64;
        let positions = args[0].detach().cast(DType::I64)?;
        let inside = positions.map(|at| at.ge(0.0) * at.lt(size))?;
        let inside = Domain::Positive.assert(&inside, format!("the positions need to be from 0 to below {size}"))?;
        unravel(&positions.mul(&inside)?, shape)
    }, Fixed(DType::I64);
}

/// The coordinates of the elements that are not zero, with a row for each.
#[derive(Attrs)]
#[op("_npx_nonzero", alias = "_npi_nonzero", inputs(x), output_types = [Fixed(DType::I64)])]
struct Nonzero {}

impl Operator for Nonzero {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(unravel(&args[0].nonzero()?, if args[0].rank() == 0 { &[1] } else { args[0].shape() })?.t()?.into())
    }

    fn is_opaque(&self) -> bool {
        true
    }
}

/// The distinct elements, or the distinct slices along an axis, in order.
#[derive(Attrs)]
#[op(
    "_npi_unique",
    inputs(data),
    outputs = [true, self.return_index, self.return_inverse, self.return_counts].map(usize::from).iter().sum(),
    output_types = [Shared, Fixed(DType::I64)]
)]
struct Unique {
    /// Give the first position of each too.
    #[attr(default = false)]
    return_index: bool,
    /// Give, for each old position, the new one too.
    #[attr(default = false)]
    return_inverse: bool,
    /// Give how often each occurs too.
    #[attr(default = false)]
    return_counts: bool,
    /// The axis. Without one, the array is flattened first.
    axis: Option<isize>,
}

impl Operator for Unique {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let (x, axis) = along_or_flat(&args[0], self.axis)?;
        let rows = x.detach().move_axis(axis, 0)?.flatten_from(1)?;
        let [len, width] = rows.dims("data")?;
        // Each key is an integer in the order of the values, and NaN is one value, the largest.
        let ordered = |value: f64| match if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64 {
            bits @ ..0 => bits ^ i64::MAX,
            bits => bits,
        };
        let keys: Vec<i64> = match x.dtype() {
            DType::U64 => fallible::collect(rows.to_vec()?.into_iter().map(|bits: i64| bits ^ i64::MIN))?,
            dtype if dtype.is_float() => fallible::collect(rows.to_vec()?.into_iter().map(ordered))?,
            _ => rows.to_vec()?,
        };
        let row = |&at: &i64| &keys[at as usize * width..][..width];
        let order: Vec<i64> = if width == 1 {
            rows.argsort(0, false, len)?.to_vec()?
        } else {
            let mut order = fallible::collect(0..len as i64)?;
            order.sort_unstable_by_key(|at| (row(at), *at));
            order
        };
        let mut first = Vec::new();
        let mut inverse = fallible::filled(0, len)?;
        let mut counts = Vec::new();
        for equals in order.chunk_by(|a, b| row(a).iter().eq(row(b))) {
            equals.iter().for_each(|&at| inverse[at as usize] = first.len() as i64);
            fallible::push(&mut first, equals[0])?;
            fallible::push(&mut counts, equals.len() as i64)?;
        }
        let values = x.take(axis, &Tensor::vector(&first)?, Bounds::Clip);
        let extras = [(self.return_index, first), (self.return_inverse, inverse), (self.return_counts, counts)];
        [values]
            .into_iter()
            .chain(extras.iter().filter(|extra| extra.0).map(|extra| Tensor::vector(&extra.1)))
            .collect()
    }

    fn is_opaque(&self) -> bool {
        true
    }
}

/// How often each integer from 0 occurs, or the sum of the weights where it does.
#[derive(Attrs)]
#[op(
    "_npi_bincount",
    inputs(data(dtype = Any), weights(when = self.has_weights)),
    output_types = [if self.has_weights { Shared } else { Fixed(DType::I64) }]
)]
struct Bincount {
    /// The least length of the result.
    #[attr(default = 0)]
    minlength: usize,
    /// Whether there are weights.
    #[attr(default = false)]
    has_weights: bool,
}

impl Operator for Bincount {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = &args[0];
        let [_] = args[0].dims("data")?;
        ensure!(
            !x.dtype().is_float() || x.size() == 0,
            "it takes integers, not {}. Convert them with astype",
            x.dtype()
        );
        let bins = x.to_vec::<i64>()?;
        ensure!(bins.iter().all(|&bin| bin >= 0), "the integers cannot be negative");
        let weights =
            args.get(1).map_or_else(|| Tensor::full(DType::I64, &[], 1_i64), |weights| Ok(weights.clone()))?;
        let len = bins.iter().map(|&bin| bin as usize + 1).fold(self.minlength, usize::max);
        let mut totals = Tensor::zeros(weights.dtype().widened(), &[len])?;
        totals.put(0..1, x, &weights, Bounds::Clip, Combine::Add)?;
        Ok(totals.cast(weights.dtype())?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(1, facts.input(0))
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
