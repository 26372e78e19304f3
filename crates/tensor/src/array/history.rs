//! The recorded graph: which operator call made each array.
//!
//! The [`tape`](crate::tape) knows primitives and computes the gradients. This graph says which variables a result
//! depends on, even through operators that have no gradient, and holds the updates that wait for the backward pass.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use remx_ir::{Result, bail};
use smallvec::SmallVec;

use super::data::ArrayData;
use crate::effect::Effect;
use crate::operator::Op;
use crate::tape::GradFn;
use crate::tensor::Tensor;

/// What a backward pass does with a variable's gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GradReq {
    /// It is not computed.
    Null,
    /// It replaces what the gradient array holds.
    Write,
    /// It is added to what the gradient array holds.
    Add,
}

impl GradReq {
    /// The request with one of MXNet's names.
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "null" => Self::Null,
            "write" | "inplace" => Self::Write,
            "add" => Self::Add,
            _ => bail!("grad_req is '{name}', but needs to be 'write', 'add' or 'null'"),
        })
    }

    /// Stores a gradient, where `None` stands for zero.
    pub fn store(self, grad: Option<Tensor>, into: &ArrayData) -> Result {
        match (self, grad) {
            (Self::Null, _) | (Self::Add, None) => Ok(()),
            (Self::Write, None) => into.write(Tensor::zeros_stored(into.storage(), into.dtype(), &into.shape())?),
            (Self::Write, Some(grad)) => into.write(grad.cast(into.dtype())?),
            (Self::Add, Some(grad)) => into.update(|total| total.accumulate(&grad.cast(into.dtype())?)),
        }
    }
}

/// An array that gradients are computed for.
pub struct Variable {
    pub(crate) grad_fn: GradFn,
    pub(crate) grad: ArrayData,
    pub(crate) request: GradReq,
    /// Whether a backward pass has written the gradient since a trainer last used it.
    pub(crate) is_fresh: AtomicBool,
    /// As in MXNet, a variable that asks for no gradient is freed with the first graph that it is part of.
    pub(crate) is_freed: AtomicBool,
    /// Whether its gradient has been given up. Graphs that were recorded before then pass over it too.
    pub(crate) is_dropped: AtomicBool,
}

impl Variable {
    pub(crate) fn new(grad_fn: GradFn, grad: ArrayData, request: GradReq) -> Arc<Self> {
        let [is_fresh, is_freed, is_dropped]: [AtomicBool; 3] = Default::default();
        Arc::new(Self { grad_fn, grad, request, is_fresh, is_freed, is_dropped })
    }

    /// Whether a backward pass stores its gradient.
    pub(crate) fn wants_gradient(&self) -> bool {
        self.request != GradReq::Null && !self.is_dropped.load(Relaxed)
    }
}

/// A recorded call of an operator.
pub struct Call {
    op: Op,
    /// Gone after a backward pass that did not retain the graph.
    pub(crate) record: Mutex<Option<Record>>,
    /// The results whose gradients are kept, by their positions.
    pub(crate) retained: Mutex<Vec<(usize, Arc<Variable>)>>,
}

pub(crate) struct Record {
    pub inputs: Origins,
    pub deferred: Vec<(ArrayData, Effect)>,
}

/// Where each input of a call came from, or `None` for a constant.
pub type Origins = SmallVec<[Option<Origin>; 3]>;

/// Where a recorded array came from.
#[derive(Clone)]
pub enum Origin {
    /// It is a variable.
    Variable(Arc<Variable>),
    /// It is one of the results of a call.
    Call(Arc<Call>, usize),
}

impl Origin {
    /// Tells this variable or call from all others that are alive.
    pub fn id(&self) -> usize {
        match self {
            Self::Variable(variable) => Arc::as_ptr(variable).addr(),
            Self::Call(call, _) => Arc::as_ptr(call).addr(),
        }
    }
}

/// An array's place on the tape, and in the recorded graph.
#[derive(Clone)]
pub(crate) struct History {
    pub grad_fn: Option<GradFn>,
    pub origin: Origin,
}

impl History {
    pub fn of_variable(grad: ArrayData, request: GradReq) -> Self {
        let variable = Variable::new(GradFn::leaf(), grad, request);
        let grad_fn = (request != GradReq::Null).then(|| variable.grad_fn.clone());
        Self { grad_fn, origin: Origin::Variable(variable) }
    }

    pub fn of_call(call: &Arc<Call>, output: usize, result: &Tensor) -> Self {
        Self { grad_fn: result.grad_fn().cloned(), origin: Origin::Call(call.clone(), output) }
    }

    /// Once a backward pass has freed its graph, an array is a constant, such as the carried state of an RNN.
    #[inline]
    pub fn is_freed(&self) -> bool {
        match &self.origin {
            Origin::Call(call, _) => call.record.lock().is_none(),
            Origin::Variable(variable) => variable.is_freed.load(Relaxed),
        }
    }
}

impl Call {
    pub(crate) fn new(op: Op, inputs: Origins, deferred: Vec<(ArrayData, Effect)>) -> Arc<Self> {
        Arc::new(Self { op, record: Mutex::new(Some(Record { inputs, deferred })), retained: Mutex::default() })
    }

    /// The operator.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// Where its inputs came from, unless a backward pass has freed that.
    pub fn inputs(&self) -> Option<Origins> {
        self.record.lock().as_ref().map(|record| record.inputs.clone())
    }
}

/// Frees a long history in a loop, where recursion would overflow the stack.
impl Drop for Call {
    fn drop(&mut self) {
        let inputs_of = |call: &mut Self| call.record.get_mut().take().map(|record| record.inputs).unwrap_or_default();
        let mut pending = inputs_of(self);
        while let Some(origin) = pending.pop() {
            if let Some(Origin::Call(call, _)) = origin {
                pending.extend(Arc::into_inner(call).iter_mut().flat_map(inputs_of));
            }
        }
    }
}
