//! The route of an eager call.

use std::sync::Arc;

use remx_ir::{Error, Result, ensure, invalid};
use remx_runtime::interrupt;
use remx_runtime::profile::{Label, Subject};
use smallvec::SmallVec;

use super::plan::{Inputs, Planned, Results};
use crate::array::{Array, ArrayData, Arrays, Call, History, Locks, Origins};
use crate::context::Context;
use crate::effect::{Change, Effect};
use crate::mode::Mode;
use crate::operator::{Args, Definition, Op, Operator, Outputs, Signature, Site};
use crate::tape::GradFn;
use crate::tensor::Tensor;
use crate::{fallible, placement, trace};

/// From so many results on, the small allocations that go with each could be the ones that find memory full.
const MANY_RESULTS: usize = 1 << 10;

/// Fails unless each result can become an array with elements of its own.
#[cold]
fn check_room_for(results: &[Option<Tensor>]) -> Result {
    let bytes = |result: &Tensor| {
        let is_copied = result.operand().is_some() && result.device().is_cpu() && !result.fills_its_buffer();
        let elements = if is_copied { result.size() } else { 0 };
        elements.saturating_mul(result.dtype().size()).saturating_add(fallible::BYTES_PER_ARRAY)
    };
    fallible::check_available(results.iter().flatten().map(bytes).fold(0, usize::saturating_add))
}

/// A copy between devices, as a call that can be recorded.
struct Transfer;

impl Signature for Transfer {}

impl Operator for Transfer {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].clone().to_device(placement::current())?.into())
    }
}

impl Op {
    /// Runs the operator on arrays, and records the call if this thread is recording and an input is recorded.
    #[inline]
    pub fn call(&self, inputs: &[&Array]) -> Result<Arrays> {
        match self.try_shortcut(inputs)? {
            Some(result) => Ok([ArrayData::holding(result, inputs[0].context()).into()].into()),
            None => self.call_in_full(inputs),
        }
    }

    /// [`Self::call`] for an operator with one result.
    #[inline]
    pub fn call_one(&self, inputs: &[&Array]) -> Result<Array> {
        match self.try_shortcut(inputs)? {
            Some(result) => Ok(ArrayData::holding(result, inputs[0].context()).into()),
            None => self.call_in_full(inputs)?.pop().ok_or_else(|| invalid!("{} has no result", self.name())),
        }
    }

    fn call_in_full(&self, inputs: &[&Array]) -> Result<Arrays> {
        let context = match inputs.first() {
            Some(first) => first.context(),
            None => self.attrs().get::<Option<Context>>("ctx")?.flatten().unwrap_or_default().available()?,
        };
        self.check_together(context, inputs)?;
        EagerCall { op: self, context, mode: Mode::current(), inputs, outs: &[], converts: false }.run()
    }

    /// [`Self::call`], with the results written to existing arrays. If one of those is an input too, the call is atomic.
    pub fn call_into(&self, inputs: &[&Array], outs: &[&Array]) -> Result {
        self.write_results(inputs, outs, false)
    }

    /// [`Self::call_into`], with each result converted to the type of its array, as in NumPy.
    pub fn call_into_converting(&self, inputs: &[&Array], outs: &[&Array]) -> Result {
        self.write_results(inputs, outs, true)
    }

    fn write_results(&self, inputs: &[&Array], outs: &[&Array], converts: bool) -> Result {
        let mode = Mode::current();
        let [given, needed] = [outs.len(), self.outputs()];
        ensure!(given == needed, "{}: out has {given} arrays, but there are {needed} results", self.name());
        ensure!(
            !mode.recording || !outs.iter().any(|out| out.is_recorded()),
            "{}: an array that is part of a recorded graph cannot be changed in place while recording. \
             Write x = x + y for x += y, or change it inside autograd.pause()",
            self.name()
        );
        let context = outs.first().or(inputs.first()).map_or_else(Context::default, |first| first.context());
        let call = EagerCall { op: self, context, mode, inputs, outs, converts };
        match self.check_together(context, inputs).and_then(|()| self.check_together(context, outs)) {
            Ok(()) => call.run().map(drop),
            Err(_) if self.name() == "_copyto" && inputs.len() == 1 => {
                static TRANSFER: Definition = Definition::internal("_CrossDeviceCopy");
                EagerCall { op: &Op::internal(&TRANSFER, Transfer), ..call }.run().map(drop)
            }
            Err(apart) => Err(apart),
        }
    }

    /// Fails unless the arrays are on the device of `context`.
    #[inline]
    fn check_together(&self, context: Context, arrays: &[&Array]) -> Result {
        let Some(apart) = arrays.iter().find(|array| array.context().device_id() != context.device_id()) else {
            return Ok(());
        };
        let error = invalid!(
            "the arrays are on different devices, {context} and {}. Copy one over with as_in_context",
            apart.context()
        );
        Err(self.blame(None, error))
    }
}

struct EagerCall<'a> {
    op: &'a Op,
    context: Context,
    mode: Mode,
    inputs: &'a [&'a Array],
    /// The arrays that take the results, or none for new ones.
    outs: &'a [&'a Array],
    /// Whether a result of another type than its array is converted, and not refused.
    converts: bool,
}

impl<'a> EagerCall<'a> {
    /// Gives the new arrays.
    #[inline]
    fn run(&self) -> Result<Arrays> {
        fallible::check_available((self.inputs.len() + self.outs.len()) * fallible::BYTES_PER_ARRAY)?;
        let run = || {
            if !self.needs_locks() {
                return self.run_with(&mut Locks::default());
            }
            let arrays = self.inputs.iter().chain(self.outs).map(|array| &***array);
            interrupt::masked(|| self.run_with(&mut Locks::of(arrays)))
        };
        Label::of(self.op.name()).timed(Subject::Eager, || placement::call_in(self.context, run))
    }

    /// A call holds its arrays if it writes one that it reads, or to read exported memory without copying it. An opaque
    /// operator never does, since it may run foreign code.
    #[inline]
    fn needs_locks(&self) -> bool {
        let updates_input = self.outs.iter().any(|out| self.inputs.iter().any(|input| input.shares_cell_with(out)));
        // A whole graph takes long enough to be worth interrupting, and the copy is a small part of it.
        let can_borrow = !self.mode.recording && !self.op.is_graph();
        let borrows = can_borrow && self.inputs.iter().any(|input| input.is_exported());
        (updates_input || borrows) && !self.op.is_opaque()
    }

    #[inline]
    fn run_with(&self, locks: &mut Locks<'a>) -> Result<Arrays> {
        let mut values = Inputs::new();
        for input in self.inputs {
            values.push(locks.borrow(input)?);
        }
        let mut origins = Origins::new();
        if self.mode.recording || trace::is_active() {
            self.attach_histories(&mut values, &mut origins)?;
        } else {
            let call = Planned { op: self.op, mode: self.mode, inputs: self.inputs, outs: self.outs };
            if let Some(results) = call.run(&mut values, locks).map_err(|error| self.op.blame(None, error))? {
                return self.store(results, origins, locks);
            }
        }
        let places: SmallVec<[_; 3]> = values.iter().filter_map(Tensor::grad_fn).map(GradFn::id).collect();
        let mut results = self.lower(values, locks)?;
        // An input that is passed on as it is needs a place of its own, or its gradient would count the input's other uses.
        for output in results.outputs.iter_mut().flatten() {
            if output.grad_fn().is_some_and(|grad_fn| places.contains(&grad_fn.id())) {
                *output = output.clone().with_own_grad_fn();
            }
        }
        self.store(results, origins, locks)
    }

    /// Puts the inputs on the tape, which may keep them, and so must have no exported memory.
    fn attach_histories(&self, values: &mut Inputs, origins: &mut Origins) -> Result {
        for (value, input) in values.iter_mut().zip(self.inputs) {
            if value.is_exported() {
                *value = value.clone().unexported()?;
            }
            if self.mode.recording {
                let (grad_fn, origin) = input.history().map(|history| (history.grad_fn, history.origin)).unzip();
                value.set_grad_fn(grad_fn.flatten());
                origins.push(origin);
            }
        }
        Ok(())
    }

    /// Runs the operator's own code. It drops the inputs, since a result can be written in place only once nothing holds
    /// the value that it replaces.
    fn lower(&self, values: Inputs, locks: &mut Locks) -> Result<Results> {
        let first_out = self.outs.first();
        // An operator that makes its result from nothing takes from `out` what its attributes leave open.
        let shape = if self.inputs.is_empty() { first_out.map(|out| out.shape()) } else { None };
        let old =
            if self.op.reads_out() { first_out.map(|out| locks.borrow(out)?.unexported()).transpose()? } else { None };
        let site = first_out.map(|_| Site { inferred_shape: shape.as_deref(), out: old.as_ref(), ..Site::default() });
        let (outputs, effects) = self.op.apply(&values, self.mode, site)?;
        Ok(Results { outputs: outputs.into_iter().map(Some).collect(), effects })
    }

    #[inline]
    fn store(&self, results: Results, origins: Origins, locks: &mut Locks) -> Result<Arrays> {
        let store = || {
            // Any result may be a view of exported memory that an earlier one is written to.
            let mut outputs = results.outputs;
            for output in outputs.iter_mut().flatten().filter(|output| output.is_exported()) {
                *output = output.clone().unexported()?;
            }
            let call = self.make_changes(results.effects, origins, locks)?;
            if outputs.len() >= MANY_RESULTS {
                check_room_for(&outputs)?;
            }
            let mut arrays = Arrays::new();
            for (position, output) in outputs.into_iter().enumerate() {
                let Some(mut output) = output else { continue };
                if self.converts && output.dtype() != self.outs[position].dtype() {
                    output = output.cast(self.outs[position].dtype())?;
                }
                let history = call.as_ref().map(|call| History::of_call(call, position, &output));
                match self.outs.get(position) {
                    Some(out) => self.write_out(out, output, history, locks)?,
                    None => arrays.push(Array::new(output, self.context)?.with_history(history)),
                }
            }
            Ok(arrays)
        };
        store().map_err(|error: Error| error.within(self.op.name()))
    }

    /// Makes the immediate changes to the inputs. If the call is recorded, this gives its record, with the others.
    #[inline]
    fn make_changes(&self, effects: Vec<Effect>, origins: Origins, locks: &mut Locks) -> Result<Option<Arc<Call>>> {
        let mut deferred = Vec::new();
        for effect in effects {
            let input = self.inputs[effect.input];
            match effect.change {
                Change::Replace => locks.write(input, effect.value)?,
                Change::BlendInBackward { .. } => deferred.push(((**input).clone(), effect)),
            }
        }
        let is_recorded = origins.iter().any(Option::is_some);
        Ok(is_recorded.then(|| Call::new(self.op.clone(), origins, deferred)))
    }

    fn write_out(&self, out: &Array, result: Tensor, history: Option<History>, locks: &mut Locks) -> Result {
        let has_any_dtype = self.inputs.is_empty() && self.op.attrs().text("dtype").is_none_or(|dtype| dtype == "None");
        locks.write(out, if has_any_dtype { result.cast(out.dtype())? } else { result })?;
        if let Some(history) = history {
            out.set_history(history);
        }
        Ok(())
    }
}
