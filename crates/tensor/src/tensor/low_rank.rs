//! A gradient that is kept as the two factors of its GEMM, until it is read or stored.
//!
//! A backward pass stores nothing until it has succeeded, so it would hold every gradient twice, the old and the new.
//! That of a wide layer on a small batch is far larger than its factors. So only those are held, and the GEMM writes
//! straight into the buffer of the gradient's array.

use std::sync::{Arc, OnceLock};

use remx_ir::{Layout, Operation, Primitive, Result};
use remx_runtime::profile::{Label, Subject};
use remx_runtime::{Buffer, DeviceId, Output, dispatch, interrupt, registry};

use super::apply::with_operands;
use super::{Source, Tensor};
use crate::failure::Failure;

/// A smaller matrix is not worth a launch of its own.
const MIN_ELEMENTS: usize = 1 << 16;

/// The row-major product of two matrices on the host.
pub(crate) struct LowRank {
    factors: [Tensor; 2],
    layout: Layout,
    /// What the profiler bills for the GEMM.
    label: Label,
    subject: Subject,
    /// The buffer, once something has read it.
    product: OnceLock<Source>,
}

impl LowRank {
    /// Whether matrices of these shapes take at most half the memory of their product, which is large.
    #[inline]
    pub fn suits(lhs: &[usize], rhs: &[usize]) -> bool {
        let (&[m, k], &[_, n]) = (lhs, rhs) else { return false };
        let elements = m.saturating_mul(n);
        elements >= MIN_ELEMENTS && k.saturating_mul(m.saturating_add(n)) <= elements / 2
    }

    /// `lhs · rhs`, not yet computed.
    pub fn tensor(lhs: Tensor, rhs: Tensor, label: Label, subject: Subject) -> Result<Tensor> {
        let dtype = lhs.dtype();
        let layout = Layout::row_major(&[lhs.shape()[0], rhs.shape()[1]])?;
        let factors = [lhs.unexported()?, rhs.unexported()?];
        let low_rank = Self { factors, layout: layout.clone(), label, subject, product: OnceLock::new() };
        Ok(Tensor::new(dtype, layout, Source::LowRank(Arc::new(low_rank))))
    }

    #[inline]
    pub(super) fn product(&self) -> Option<&Source> {
        self.product.get()
    }

    /// Computes the product into a new buffer, which all its views then share.
    pub(crate) fn expand(&self) -> Result {
        let [lhs, rhs] = &self.factors;
        let buffer = self.label.timed(self.subject, || {
            let cpu = registry::device(DeviceId::Cpu)?;
            with_operands(&[lhs, rhs], |factors| {
                dispatch::compute_one(cpu, &self.gemm(), factors, lhs.dtype(), &self.layout)
            })
        })?;
        self.product.get_or_init(|| Source::Buffer(Arc::new(buffer)));
        Ok(())
    }

    fn expand_into(&self, buffer: &mut Buffer) -> Result {
        let [lhs, rhs] = &self.factors;
        let output = Output { dtype: lhs.dtype(), layout: &self.layout, buffer, holds: None };
        self.label.timed(self.subject, || {
            let cpu = registry::device(DeviceId::Cpu)?;
            with_operands(&[lhs, rhs], |factors| dispatch::run(cpu, &self.gemm(), factors, &mut [output]))
        })
    }

    fn gemm(&self) -> Operation {
        Primitive::Gemm(self.factors[0].accumulator(None)).into()
    }
}

impl Tensor {
    /// Takes a new value in its own buffer, if that value is the whole of a product and nothing else can see the buffer.
    #[inline]
    pub(super) fn overwrite_by_product(&mut self, new: &Self) -> Result<bool> {
        let Source::LowRank(low_rank) = new.source() else { return Ok(false) };
        let is_whole = new.layout().is_dense() && new.size() == low_rank.layout.size();
        if !is_whole || !self.owns_its_buffer() || !self.device().is_cpu() {
            return Ok(false);
        }
        let Some(buffer) = self.buffer_mut() else { return Ok(false) };
        let outcome = interrupt::masked(|| low_rank.expand_into(buffer));
        // A GEMM that has run out of scratch memory leaves neither the old value nor the new.
        let source = match &outcome {
            Ok(()) => self.source().clone(),
            Err(error) => Source::Failed(Failure::new(error.clone())),
        };
        *self = Self::new(new.dtype(), new.layout().clone(), source);
        outcome.map(|()| true)
    }
}
