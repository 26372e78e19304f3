//! The one shortcut of eager calls. A cached plan that is a single kernel is launched with no frame, which halves the
//! cost of a call on small arrays.

use std::sync::Arc;

use parking_lot::MutexGuard;
use remx_ir::{Node, Result};
use remx_runtime::profile::{self, Label, Subject};
use remx_runtime::{DeviceId, Operand, dispatch, registry};

use crate::array::{Array, ArrayData};
use crate::function::{CallSignature, PlanCache};
use crate::mode::Mode;
use crate::operator::Op;
use crate::tensor::Tensor;
use crate::trace;

/// Up to this many elements, a kernel is done before another thread would notice that its inputs are locked.
const MAX_BORROWED_ELEMENTS: usize = 1 << 10;

impl Op {
    /// The result of a call that is not recorded and has such a plan. Otherwise this does nothing.
    #[inline(always)]
    pub(super) fn try_shortcut(&self, inputs: &[&Array]) -> Result<Option<Tensor>> {
        let Some(cache) = self.plans().filter(|cache| cache.has_single_kernels()) else { return Ok(None) };
        let mode = Mode::current();
        if mode.recording || trace::is_active() {
            return Ok(None);
        }
        let Some(device) = inputs.first().map(|first| first.context().device_id()) else { return Ok(None) };
        if inputs.iter().any(|input| input.is_exported() || input.context().device_id() != device) {
            return Ok(None);
        }
        // Each atomic operation is a sixtieth of such a call, and taking a tensor out of its array costs two more.
        let result = match inputs {
            [x] => match try_borrow(x) {
                Some(x) => self.launch_cached(cache, device, mode, [&x]),
                None => self.launch_cached(cache, device, mode, [&x.read()?]),
            },
            [a, b] => {
                if let Some((a, b)) = try_borrow(a).zip(try_borrow(b)) {
                    self.launch_cached(cache, device, mode, [&a, &b])
                } else {
                    self.launch_cached(cache, device, mode, [&a.read()?, &b.read()?])
                }
            }
            _ => return Ok(None),
        };
        result.map_err(|error| self.blame(None, error))
    }

    fn launch_cached<const N: usize>(
        &self,
        cache: &PlanCache,
        device: DeviceId,
        mode: Mode,
        values: [&Tensor; N],
    ) -> Result<Option<Tensor>> {
        let Some(plan) = cache.borrow(&CallSignature { device, mode, inputs: &values, aliases: &[] }) else {
            return Ok(None);
        };
        let Some(node) = plan.single_kernel() else { return Ok(None) };
        if profile::is_timing() {
            return Label::of(self.name()).timed(Subject::Eager, || launch(device, node, values));
        }
        launch(device, node, values)
    }
}

/// The value of a small array on the host, under its lock, unless that would have to be waited for.
#[inline(always)]
fn try_borrow(array: &ArrayData) -> Option<MutexGuard<'_, Tensor>> {
    if array.is_view() || array.size() > MAX_BORROWED_ELEMENTS || !array.context().device_id().is_cpu() {
        return None;
    }
    array.try_lock()
}

/// Launches a node whose operands are views of `values`, unless one of those is sparse or has failed.
#[inline(always)]
fn launch<const N: usize>(device: DeviceId, node: &Node, values: [&Tensor; N]) -> Result<Option<Tensor>> {
    let Some(first) = values[0].operand() else { return Ok(None) };
    let mut operands = [first; N];
    for ((operand, value), view) in operands.iter_mut().zip(values).zip(&node.inputs) {
        let Some(whole) = value.operand() else { return Ok(None) };
        *operand = Operand { layout: &view.layout, start: whole.start.wrapping_add(view.layout.offset), ..whole };
    }
    let output = &node.outputs[0];
    let device = registry::device(device)?;
    let buffer = Arc::new(dispatch::compute_one(device, &node.operation, &operands, output.dtype, &output.layout)?);
    Ok(Some(Tensor::from_buffer(output.dtype, output.layout.clone(), buffer)))
}
