//! The mutable array that users hold.

mod data;
mod history;
mod locks;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use data::ArrayData;
pub(crate) use history::History;
pub use history::{Call, GradReq, Origin, Origins, Variable};
pub(crate) use locks::Locks;
use parking_lot::Mutex;
use remx_ir::{DType, Element, Layout, Result, Tuple, bail, ensure};
use remx_runtime::Buffer;
use smallvec::SmallVec;

use crate::context::Context;
use crate::placement;
use crate::tape::GradFn;
use crate::tensor::{Storage, Tensor};

/// A few arrays.
pub type Arrays = SmallVec<[Array; 1]>;

/// MXNet's NDArray: a shared cell that holds a [`Tensor`], or a view of such a cell, with a place in the recorded graph.
/// It dereferences to its [`ArrayData`].
pub struct Array {
    data: ArrayData,
    history: Mutex<Option<History>>,
}

impl Deref for Array {
    type Target = ArrayData;

    #[inline]
    fn deref(&self) -> &ArrayData {
        &self.data
    }
}

impl From<ArrayData> for Array {
    #[inline]
    fn from(data: ArrayData) -> Self {
        Self { data, history: Mutex::new(None) }
    }
}

impl Clone for Array {
    fn clone(&self) -> Self {
        self.detach().with_history(self.history.lock().clone())
    }
}

impl Array {
    /// An array that holds `tensor`.
    #[inline]
    pub fn new(tensor: Tensor, context: Context) -> Result<Self> {
        let stored = tensor.with_grad_fn(None).stored_on(context.available()?.device_id())?;
        Ok(ArrayData::holding(stored, context).into())
    }

    /// An array on the GPU that holds `tensor`, or else where the operator that this thread is calling runs.
    pub fn here(tensor: Tensor) -> Result<Self> {
        let device = placement::choose([tensor.device()]);
        Self::new(tensor, device.into())
    }

    /// An array in another library's buffer, which holds exactly its elements in row-major order.
    pub fn from_foreign(buffer: Buffer, dtype: DType, shape: &[usize], context: Context) -> Result<Self> {
        let place = Context::from(buffer.device());
        ensure!(context.device_id() == buffer.device(), "memory on {place} cannot stand for an array on {context}");
        let layout = Layout::row_major(shape)?;
        let fits = layout.size().checked_mul(dtype.size()) == Some(buffer.bytes());
        ensure!(fits, "{} bytes do not hold shape {} in {dtype}", buffer.bytes(), Tuple(shape));
        Ok(ArrayData::holding(Tensor::from_buffer(dtype, layout, Arc::new(buffer)), context).into())
    }

    /// A copy of values that are in row-major order, on the CPU.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::new(Tensor::from_slice(values, shape)?, Context::default())
    }

    /// The same elements with no history, so that no gradient flows through them.
    pub fn detach(&self) -> Self {
        self.data.clone().into()
    }

    /// A view of the elements from `start`, in row-major order. It has no history.
    pub fn view(&self, start: usize, shape: &[usize]) -> Result<Self> {
        Ok(self.data.window(start, shape)?.into())
    }

    /// Makes this array a variable, with a gradient array of zeros. It forgets its history.
    pub fn attach_grad(&self, request: GradReq, storage: Storage) -> Result {
        let zeros = Tensor::zeros_stored(storage, self.dtype(), &self.shape())?;
        self.mark_variable(&Self::new(zeros, self.context())?, request)
    }

    /// Makes this array a variable whose gradient goes to `grad`.
    pub fn mark_variable(&self, grad: &Self, request: GradReq) -> Result {
        self.check_gradient(grad)?;
        self.set_history(History::of_variable(grad.data.clone(), request));
        Ok(())
    }

    /// Has backward passes store the gradient of a recorded result in `grad`, on their way to what it came from.
    pub fn retain_grad(&self, grad: &Self, request: GradReq) -> Result {
        self.check_gradient(grad)?;
        let Some(History { grad_fn, origin: Origin::Call(call, output) }) = self.history() else {
            bail!("the array is not the result of a recorded call");
        };
        // The result of an operator that has no gradient joins the tape here.
        let grad_fn = grad_fn.unwrap_or_else(GradFn::leaf);
        {
            let mut retained = call.retained.lock();
            retained.retain(|(position, _)| *position != output);
            retained.push((output, Variable::new(grad_fn.clone(), grad.data.clone(), request)));
        }
        self.set_history(History { grad_fn: Some(grad_fn), origin: Origin::Call(call, output) });
        Ok(())
    }

    /// Gives up the gradient array, if there is one. No backward pass writes to it from now on.
    pub fn drop_grad(&self) {
        if let Some(variable) = self.variable() {
            variable.is_dropped.store(true, Relaxed);
        }
    }

    fn check_gradient(&self, grad: &Self) -> Result {
        let [shape, given] = [self.shape(), grad.shape()];
        ensure!(shape == given, "the gradient has shape {}, but its variable has {}", Tuple(&given), Tuple(&shape));
        Ok(())
    }

    fn variable(&self) -> Option<Arc<Variable>> {
        // A gradient that was retained outlives its graph.
        let origin = self.history.lock().as_ref()?.origin.clone();
        let variable = match origin {
            Origin::Variable(variable) => variable,
            Origin::Call(call, output) => call.retained.lock().iter().find(|entry| entry.0 == output)?.1.clone(),
        };
        let is_gone = variable.is_freed.load(Relaxed) || variable.is_dropped.load(Relaxed);
        (!is_gone).then_some(variable)
    }

    /// The gradient array of a variable, or of a result that retains its gradient.
    pub fn grad(&self) -> Option<Self> {
        self.variable().map(|variable| variable.grad.clone().into())
    }

    /// Whether a backward pass has written this variable's gradient since the mark was last cleared.
    pub fn has_fresh_grad(&self) -> bool {
        self.variable().is_some_and(|variable| variable.is_fresh.load(Relaxed))
    }

    /// Sets the mark that [`Self::has_fresh_grad`] reads.
    pub fn set_fresh_grad(&self, is_fresh: bool) {
        if let Some(variable) = self.variable() {
            variable.is_fresh.store(is_fresh, Relaxed);
        }
    }

    /// Where this array came from, if it is part of a recorded graph.
    pub fn origin(&self) -> Option<Origin> {
        self.history().map(|history| history.origin)
    }

    /// Whether this array is a variable, or the result of a recorded call.
    pub fn is_recorded(&self) -> bool {
        self.history().is_some()
    }

    /// Its history, unless that has been freed.
    #[inline]
    pub(crate) fn history(&self) -> Option<History> {
        let history = self.history.lock().clone();
        history.filter(|history| !history.is_freed())
    }

    pub(crate) fn set_history(&self, history: History) {
        *self.history.lock() = Some(history);
    }

    #[inline]
    pub(crate) fn with_history(self, history: Option<History>) -> Self {
        Self { history: Mutex::new(history), ..self }
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({}, {}, {})", self.dtype(), Tuple(&self.shape()), self.context())
    }
}
