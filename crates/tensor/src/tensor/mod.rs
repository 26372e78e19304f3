//! The immutable value that operators are written against.

mod apply;
mod devices;
mod host;
mod image;
mod indexing;
mod integer;
mod low_rank;
mod matmul;
mod pointwise;
mod reduce;
mod softmax;
mod sparse;
mod subscript;
mod views;

use std::fmt;
use std::sync::Arc;

pub(crate) use apply::Forms;
pub use indexing::Combine;
pub(crate) use low_rank::LowRank;
pub(crate) use pointwise::map_layout;
pub use pointwise::{map, map_many, map_program, map_to, program_of};
pub use reduce::sum_many;
use remx_ir::{DType, Element, Error, Layout, Primitive, Result, Scalar, Tuple, ValueId, ensure, with_element};
use remx_runtime::{Buffer, DeviceId};
use smallvec::SmallVec;
use sparse::{GpuRows, Patch};
pub use sparse::{Rows, Sparse, Storage};
pub use subscript::Index;

use crate::deferred::Promise;
use crate::failure::Failure;
use crate::tape::GradFn;
use crate::{fallible, placement, trace};

/// A few tensors.
pub type Tensors = SmallVec<[Tensor; 2]>;

/// A typed, strided view of data, or of a value in a trace. Cloning shares it, and nothing that is shared ever changes.
#[derive(Clone)]
pub struct Tensor {
    value: Arc<Value>,
    grad_fn: Option<GradFn>,
}

struct Value {
    dtype: DType,
    layout: Layout,
    source: Source,
}

/// What a layout looks into. A sparse, patched or low-rank source stands for the row-major buffer that it would expand
/// to, so that every method is right on it, and only sparse rules have to know.
#[derive(Clone)]
pub(crate) enum Source {
    Buffer(Arc<Buffer>),
    Traced(ValueId),
    Sparse(Arc<Sparse>),
    GpuRows(Arc<GpuRows>),
    Patched(Arc<Patch>),
    LowRank(Arc<LowRank>),
    Failed(Failure),
    Deferred(Arc<Promise>),
}

impl Tensor {
    #[inline]
    pub(crate) fn new(dtype: DType, layout: Layout, source: Source) -> Self {
        Self { value: Arc::new(Value { dtype, layout, source }), grad_fn: None }
    }

    /// A view of a buffer, inside which the layout must stay.
    #[inline]
    pub fn from_buffer(dtype: DType, layout: Layout, buffer: Arc<Buffer>) -> Self {
        Self::new(dtype, layout, Source::Buffer(buffer))
    }

    /// A tensor whose bytes, in row-major order, start as zeros and are then written by `fill`.
    pub fn from_bytes(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8]) -> Result) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        let mut buffer = Buffer::zeroed(dtype, layout.size())?;
        fill(buffer.as_mut_slice())?;
        Ok(Self::from_buffer(dtype, layout, Arc::new(buffer)))
    }

    /// A copy of the bytes of elements that are in row-major order.
    pub fn copy_of_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        let fits = Buffer::bytes_for(dtype, layout.size())? == bytes.len();
        ensure!(fits, "{} bytes do not hold shape {} in {dtype}", bytes.len(), Tuple(shape));
        Ok(Self::from_buffer(dtype, layout, Arc::new(Buffer::copy_of(bytes)?)))
    }

    /// A copy of values that are in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        ensure!(values.len() == layout.size(), "{} values cannot fill the shape {}", values.len(), Tuple(shape));
        Ok(Self::from_buffer(T::DTYPE, layout, Arc::new(Buffer::copy_of(values)?)))
    }

    /// A copy of values, with one axis.
    pub fn vector<T: Element>(values: &[T]) -> Result<Self> {
        Self::from_slice(values, &[values.len()])
    }

    /// One number, broadcast to a shape.
    pub fn full(dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Result<Self> {
        let value: Scalar = value.into();
        with_element!(dtype, T => Self::from_slice(&[value.cast::<T>()], &[]))?.broadcast_to(shape)
    }

    /// Zero, broadcast to a shape.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::full(dtype, shape, 0_i64)
    }

    /// One number, with this tensor's type and shape.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Self> {
        Self::full(self.dtype(), self.shape(), value)
    }

    /// The `I64` numbers below `len`.
    pub fn iota(len: usize) -> Result<Self> {
        Self::apply(Primitive::Iota, &[], DType::I64, Layout::row_major(&[len])?)
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.value.dtype
    }

    /// Where the elements lie.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.value.layout
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.value.layout.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.value.layout.size()
    }

    /// An axis as users give it, which counts from the end if negative.
    pub fn axis(&self, axis: isize) -> Result<usize> {
        Self::axis_among(axis, self.rank()).map_err(|error| error.within(format_args!("shape {}", Tuple(self.shape()))))
    }

    /// [`Self::axis`] for a given number of axes.
    pub fn axis_among(axis: isize, rank: usize) -> Result<usize> {
        let rank = rank as isize;
        ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for {rank} dimensions");
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// The shape, which must have `N` axes. `name` is the input's name, for the error.
    pub fn dims<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        ensure!(self.rank() == N, "{name} has shape {}, but needs {N} dimensions", Tuple(self.shape()));
        Ok(std::array::from_fn(|axis| self.shape()[axis]))
    }

    /// A promise that has been kept gives way to its outcome, and a product that has been computed to its buffer.
    #[inline]
    pub(crate) fn source(&self) -> &Source {
        match &self.value.source {
            deferred @ Source::Deferred(promise) => promise.outcome().unwrap_or(deferred),
            factored @ Source::LowRank(low_rank) => low_rank.product().unwrap_or(factored),
            source => source,
        }
    }

    /// Whether its value is [deferred](crate::deferred), and has not come yet.
    #[inline]
    pub fn is_deferred(&self) -> bool {
        matches!(self.source(), Source::Deferred(_))
    }

    /// Whether this stands for a value in a trace, and so has no data.
    #[inline]
    pub fn is_traced(&self) -> bool {
        matches!(self.source(), Source::Traced(_))
    }

    #[inline]
    pub(crate) fn traced_value(&self) -> Option<ValueId> {
        match self.source() {
            Source::Traced(value) => Some(*value),
            _ => None,
        }
    }

    /// Whether both look into one buffer.
    pub fn shares_buffer_with(&self, other: &Self) -> bool {
        matches!((self.source(), other.source()), (Source::Buffer(own), Source::Buffer(others)) if Arc::ptr_eq(own, others))
    }

    /// The same tensor, in memory that no other library can change.
    #[inline]
    pub(crate) fn unexported(self) -> Result<Self> {
        if self.is_exported() { placement::scope(DeviceId::Cpu, || self.compact()) } else { Ok(self) }
    }

    /// The buffer that the layout looks into.
    #[inline]
    pub fn buffer(&self) -> Result<Arc<Buffer>> {
        match self.source() {
            Source::Buffer(buffer) => Ok(buffer.clone()),
            Source::Traced(_) => Err(trace::no_data()),
            Source::Sparse(sparse) => sparse.expand()?.buffer(),
            Source::GpuRows(rows) => rows.expand()?.buffer(),
            Source::Patched(patch) => patch.expand()?.buffer(),
            Source::LowRank(low_rank) => low_rank.expand().and_then(|()| self.buffer()),
            Source::Failed(failure) => Err(failure.raise()),
            Source::Deferred(promise) => promise.wait().and_then(|()| self.buffer()),
        }
    }

    #[inline]
    fn failure(&self) -> Option<&Failure> {
        if let Source::Failed(failure) = self.source() { Some(failure) } else { None }
    }

    /// A [failure](crate::failure) of this type and shape, which stands in for a value that could not be computed.
    pub fn failing(dtype: DType, shape: &[usize], error: Error) -> Result<Self> {
        Ok(Self::new(dtype, Layout::row_major(shape)?, Source::Failed(Failure::new(error))))
    }

    /// Gives the error, if this stands for a [failure](crate::failure).
    pub fn check(&self) -> Result {
        self.failure().map_or(Ok(()), |failure| Err(failure.raise()))
    }

    /// Shows `read` the bytes of the elements, in row-major order.
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let tensor = placement::scope(DeviceId::Cpu, || self.detach().contiguous()?.to_device(DeviceId::Cpu))?;
        let width = self.dtype().size();
        let start = if tensor.size() == 0 { 0 } else { tensor.layout().offset };
        Ok(read(&tensor.buffer()?.as_slice()[start * width..][..tensor.size() * width]))
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let converted = placement::scope(DeviceId::Cpu, || self.detach().to_device(DeviceId::Cpu)?.cast(T::DTYPE))?;
        converted.with_bytes(|bytes| fallible::concat(&[bytemuck::cast_slice(bytes)]))?
    }

    /// The only element, converted to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.size() == 1, "an array of shape {} is not a single number", Tuple(self.shape()));
        Ok(self.to_vec()?[0])
    }

    /// The tensor's place on the tape.
    #[inline]
    pub fn grad_fn(&self) -> Option<&GradFn> {
        self.grad_fn.as_ref()
    }

    /// Whether a gradient flows through this tensor.
    #[inline]
    pub fn requires_grad(&self) -> bool {
        self.grad_fn.is_some()
    }

    #[inline]
    pub(crate) fn set_grad_fn(&mut self, grad_fn: Option<GradFn>) {
        self.grad_fn = grad_fn;
    }

    /// The same value at another place on the tape.
    #[inline]
    pub fn with_grad_fn(self, grad_fn: Option<GradFn>) -> Self {
        Self { grad_fn, ..self }
    }

    /// The same value, through which no gradient flows.
    #[inline]
    pub fn detach(&self) -> Self {
        Self { value: self.value.clone(), grad_fn: None }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {})", self.dtype(), Tuple(self.shape()))
    }
}
