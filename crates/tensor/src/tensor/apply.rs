//! The one way from tensors to an operation, and the copies that give kernels the layouts they need.

use std::sync::Arc;

use remx_ir::{DType, ErrorKind, Layout, Operation, Primitive, Result};
use remx_runtime::{Buffer, DeviceId, Operand, Output, dispatch, registry};
use smallvec::SmallVec;

use super::{Source, Storage, Tensor, Tensors};
use crate::failure::Failure;
use crate::{deferred, placement, trace};

/// The type and the layout of each output of an operation.
pub(crate) type Forms = SmallVec<[(DType, Layout); 1]>;

/// Shows `run` the tensors as operands. A sparse one is expanded.
#[inline]
pub(super) fn with_operands<R>(inputs: &[&Tensor], run: impl FnOnce(&[Operand]) -> Result<R>) -> Result<R> {
    let expanded: Tensors;
    let mut operands = SmallVec::<[Operand; 4]>::new();
    operands.extend(inputs.iter().map_while(|input| input.operand()));
    if operands.len() < inputs.len() {
        expanded = inputs.iter().map(|input| input.arrived().and_then(|()| input.dense())).collect::<Result<_>>()?;
        operands = expanded.iter().map(Tensor::operand).collect::<Option<_>>().ok_or_else(trace::no_data)?;
    }
    run(&operands)
}

impl Tensor {
    #[inline]
    pub(crate) fn operand(&self) -> Option<Operand<'_>> {
        let Source::Buffer(buffer) = self.source() else { return None };
        Some(Operand { dtype: self.dtype(), layout: self.layout(), buffer, start: self.layout().offset })
    }

    /// Launches an operation, or adds it to the trace. The results have no gradient until the caller states it.
    #[inline]
    pub(crate) fn apply_many(operation: Operation, inputs: &[&Self], forms: Forms) -> Result<Tensors> {
        if trace::captures(inputs, &forms) {
            return trace::capture(operation, inputs, forms.into_iter());
        }
        if let Some(failure) = inputs.iter().find_map(|input| input.failure()) {
            return Ok(Self::failed(&forms, failure));
        }
        let device = placement::choose(inputs.iter().map(|input| input.device()));
        if inputs.iter().any(|input| input.is_deferred()) {
            return Self::apply_later(operation, inputs, forms, device);
        }
        let device = registry::device(device)?;
        let layouts = forms.iter().map(|(dtype, layout)| (*dtype, layout));
        let buffers = match with_operands(inputs, |operands| dispatch::compute(device, &operation, operands, layouts)) {
            Err(error) if error.kind() == ErrorKind::Value && !trace::is_active() => {
                return Ok(Self::failed(&forms, &Failure::new(error)));
            }
            outcome => outcome?,
        };
        let wrap = |((dtype, layout), buffer)| Self::from_buffer(dtype, layout, Arc::new(buffer));
        Ok(forms.into_iter().zip(buffers).map(wrap).collect())
    }

    #[cold]
    fn apply_later(operation: Operation, inputs: &[&Self], forms: Forms, device: DeviceId) -> Result<Tensors> {
        let promised = forms.clone().into_iter().map(|(dtype, layout)| (dtype, layout, device));
        deferred::defer(inputs, promised, move |inputs| Self::apply_many(operation, &Vec::from_iter(inputs), forms))
    }

    #[cold]
    fn failed(forms: &[(DType, Layout)], failure: &Failure) -> Tensors {
        forms.iter().map(|(dtype, layout)| Self::new(*dtype, layout.clone(), Source::Failed(failure.clone()))).collect()
    }

    /// [`Self::apply_many`] for a primitive with one output.
    pub(crate) fn apply(primitive: Primitive, inputs: &[&Self], dtype: DType, layout: Layout) -> Result<Self> {
        Ok(Self::apply_many(primitive.into(), inputs, [(dtype, layout)].into())?.swap_remove(0))
    }

    /// The buffer, if nothing else can see it.
    pub(crate) fn buffer_mut(&mut self) -> Option<&mut Buffer> {
        let Source::Buffer(buffer) = &mut Arc::get_mut(&mut self.value)?.source else { return None };
        Arc::get_mut(buffer)
    }

    /// Applies a primitive that updates this tensor, which takes `layout`. It works in place if nothing else can see.
    pub(super) fn update(&mut self, primitive: Primitive, others: &[&Self], layout: Layout) -> Result {
        let dtype = self.dtype();
        if !trace::is_active()
            && self.fills_its_buffer()
            && self.layout().matches(&layout)
            // Exported memory has to stay, so its update waits.
            && (self.is_exported() || !others.iter().any(|other| other.is_deferred()))
            && let Some(buffer) = self.buffer_mut()
        {
            let device = registry::device(buffer.device())?;
            let old = Operand { dtype, layout: &layout, buffer: Buffer::empty(), start: 0 };
            let output = Output { dtype, layout: &layout, buffer, holds: Some(0) };
            return with_operands(others, |others| {
                let inputs: SmallVec<[_; 3]> = [old].into_iter().chain(others.iter().copied()).collect();
                dispatch::run(device, &primitive.into(), &inputs, &mut [output])
            });
        }
        let inputs: SmallVec<[_; 3]> = [&*self].into_iter().chain(others.iter().copied()).collect();
        let updated = Self::apply(primitive, &inputs, dtype, layout)?;
        drop(inputs);
        self.value = updated.value;
        Ok(())
    }

    /// The same tensor, stored as `layout` says.
    pub fn arranged(&self, layout: Layout) -> Result<Self> {
        if self.layout().matches(&layout) { Ok(self.clone()) } else { self.copied(layout) }
    }

    pub(crate) fn copied(&self, layout: Layout) -> Result<Self> {
        let copy = Self::apply(Primitive::Copy, &[self], self.dtype(), layout)?.with_grad_fn(self.grad_fn.clone());
        trace::log_derivative(std::slice::from_ref(&copy));
        Ok(copy)
    }

    /// The same tensor, stored in row-major order.
    pub fn contiguous(&self) -> Result<Self> {
        if self.layout().is_row_major() { Ok(self.clone()) } else { self.arranged(Layout::row_major(self.shape())?) }
    }

    /// A layout without gaps, in this tensor's order of axes.
    pub fn packed_layout(&self, shape: &[usize]) -> Result<Layout> {
        match self.layout() {
            layout if layout.is_row_major() || layout.is_broadcast() => Layout::row_major(shape),
            layout => Layout::ordered(shape, layout.order().into_iter()),
        }
    }

    /// Whether the elements are the whole of a buffer.
    #[inline]
    pub(crate) fn fills_its_buffer(&self) -> bool {
        let bytes = self.size().checked_mul(self.dtype().size());
        let room = match self.source() {
            Source::Buffer(buffer) => buffer.bytes(),
            Source::Deferred(promise) => promise.bytes,
            _ => return false,
        };
        Some(room) == bytes && self.layout().is_dense()
    }

    /// Whether the elements lie in memory that another library can change.
    #[inline]
    pub(crate) fn is_exported(&self) -> bool {
        matches!(self.source(), Source::Buffer(buffer) if buffer.is_exported())
    }

    /// Whether an array can hold this as it is.
    #[inline]
    pub(crate) fn owns_its_buffer(&self) -> bool {
        self.fills_its_buffer() && !self.is_exported()
    }

    /// The same tensor, as an array stores it: it holds on to no larger or exported buffer, and a broadcast is written
    /// out.
    #[inline]
    pub fn compact(self) -> Result<Self> {
        if self.owns_its_buffer() || self.storage() != Storage::Dense {
            return Ok(self);
        }
        let layout = self.packed_layout(self.shape())?;
        match self.source() {
            // Fresh pages are zero already, and take no memory until they are written.
            Source::Buffer(one) if is_one_zero(one, self.dtype()) => {
                let zeros = Buffer::zeroed(self.dtype(), layout.size())?;
                Ok(Self::from_buffer(self.dtype(), layout, Arc::new(zeros)).with_grad_fn(self.grad_fn))
            }
            Source::Patched(_) => self.settled(),
            Source::LowRank(_) => self.dense()?.compact(),
            _ => self.copied(layout),
        }
    }
}

fn is_one_zero(buffer: &Buffer, dtype: DType) -> bool {
    buffer.bytes() == dtype.size() && buffer.device().is_cpu() && buffer.as_slice::<u8>().iter().all(|&byte| byte == 0)
}
