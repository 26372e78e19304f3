//! Inference of shapes and types, from inputs to outputs and back.
//!
//! Once all the inputs of a call are known, tracing the call gives its outputs. An operator's own rule only has to fill
//! in inputs, such as weights. Where some sizes stay unknown after that, [`partial`] derives the others.

mod partial;
mod types;

use remx_tensor::operator::{Attribute, List, Site};
use remx_tensor::{DType, Facts, Layout, Mode, Outputs, Partial, Result, Shape, ensure, interrupt, invalid, trace};

use crate::Graph;
use crate::graph::Call;

/// NumPy's limit. Far beyond it, operators take time by the square of the rank, which a file could ask for.
const MAX_RANK: usize = 64;

/// What is known of each variable and each output of a graph.
#[derive(Clone)]
pub struct Inferred<T> {
    /// In the order of [`Symbol::variables`](crate::Symbol::variables).
    pub variables: Vec<T>,
    /// In the order of the outputs.
    pub outputs: Vec<T>,
}

impl Graph {
    /// Infers types from those that are given and those that variables declare.
    pub fn infer_types(&self, given: &[Option<DType>]) -> Result<Inferred<Option<DType>>> {
        Ok(self.select(&self.types(given)?))
    }

    /// Infers shapes, and types with them. Variables whose type nothing settles are `F32`. After those of the variables,
    /// `shapes` may go on with what is known of the outputs.
    pub fn infer(&self, shapes: &[Partial], types: &[Option<DType>], mode: Mode) -> Result<Inferred<(Partial, DType)>> {
        Ok(self.select(&self.infer_values(shapes, types, mode)?))
    }

    fn select<T: Clone>(&self, values: &[T]) -> Inferred<T> {
        let outputs = self.outputs.iter().map(|&value| values[value].clone()).collect();
        Inferred { variables: values[..self.variables.len()].to_vec(), outputs }
    }

    /// Visits the calls forwards and backwards until nothing more is learnt.
    fn settle(&self, mut visit: impl FnMut(usize, &Call) -> Result<bool>) -> Result {
        loop {
            interrupt::check()?;
            let mut learnt = false;
            for (index, call) in self.calls.iter().enumerate().chain(self.calls.iter().enumerate().rev()) {
                learnt |= visit(index, call)?;
            }
            if !learnt {
                return Ok(());
            }
        }
    }

    pub(crate) fn infer_values(
        &self,
        given: &[Partial],
        types: &[Option<DType>],
        mode: Mode,
    ) -> Result<Vec<(Partial, DType)>> {
        let mut types = self.types(types)?;
        for known in &mut types[..self.variables.len()] {
            known.get_or_insert(DType::F32);
        }
        self.spread_types(&mut types)?;
        let mut values: Vec<_> = types.iter().map(|known| (Partial::UNKNOWN, known.unwrap_or_default())).collect();
        for ((known, _), (given, variable)) in values.iter_mut().zip(given.iter().zip(&self.variables)) {
            // What the caller gives wins over a declaration, as a new batch size must.
            *known = given.clone();
            if let Some(lens) =
                variable.attr("__shape__").filter(|text| text != "None").and_then(|text| List::<i64>::parse(&text))
            {
                known.learn(&Partial::from_mxnet(&lens, mode.numpy_shapes));
            }
        }
        for (&output, given) in self.outputs.iter().zip(given.iter().skip(self.variables.len())) {
            values[output].0.learn(given);
        }

        let mut progress = vec![Progress::default(); self.calls.len()];
        self.settle(|index, call| call.visit(&mut values, &mut progress[index], mode))?;
        if progress.iter().all(|call| call.is_traced) {
            return Ok(values);
        }
        // A partial shape takes many traces, so those are derived only once the rules have no more to say.
        self.settle(|index, call| {
            let learnt = call.visit(&mut values, &mut progress[index], mode)?;
            Ok(call.derive_partial_outputs(&mut values, &mut progress[index], mode)? || learnt)
        })?;
        Ok(values)
    }
}

/// How far the inference of one call has come.
#[derive(Clone, Default)]
struct Progress {
    /// It has been traced with its real inputs, so nothing is left to learn.
    is_traced: bool,
    /// Its rule states the shapes of its outputs.
    rule_states_outputs: bool,
    /// The inputs for which its partial outputs were last derived.
    derived_for: Vec<Partial>,
}

impl Call {
    /// Applies the operator's rule, and traces the call if its inputs are then known. Says whether anything was learnt.
    fn visit(&self, values: &mut [(Partial, DType)], progress: &mut Progress, mode: Mode) -> Result<bool> {
        if progress.is_traced {
            return Ok(false);
        }
        let learnt = self.apply_rule(values, progress, mode).map_err(|error| self.op.blame(Some(&self.name), error))?;
        progress.is_traced = !self.op.is_opaque() && self.trace_if_known(values, mode)?;
        Ok(learnt || progress.is_traced)
    }

    fn read_inputs(&self, values: &[(Partial, DType)]) -> (Vec<Partial>, Vec<DType>) {
        self.inputs.iter().map(|&value| values[value].clone()).unzip()
    }

    /// Says whether the operator's own rule added anything.
    fn apply_rule(&self, values: &mut [(Partial, DType)], progress: &mut Progress, mode: Mode) -> Result<bool> {
        let (mut inputs, dtypes) = self.read_inputs(values);
        let mut outputs: Vec<_> = self.outputs.clone().map(|value| values[value].0.clone()).collect();
        let rank = inputs.iter().filter_map(Partial::rank).max().unwrap_or(0);
        ensure!(rank <= MAX_RANK, "an input has {rank} axes, which is more than the limit of {MAX_RANK}");
        let mut facts = Facts::of_node(&self.op, &mut inputs, &mut outputs, &dtypes, mode);
        self.op.infer(&mut facts)?;
        progress.rule_states_outputs = facts.states_outputs();

        let mut learnt = false;
        for (value, found) in self.values().zip(inputs.iter().chain(&outputs)) {
            let known = &mut values[value].0;
            learnt |= known
                .learn(found)
                .ok_or_else(|| invalid!("one input would need both the shapes {known} and {found}"))?;
        }
        Ok(learnt)
    }

    /// Traces the call if enough is known, and says whether it did.
    fn trace_if_known(&self, values: &mut [(Partial, DType)], mode: Mode) -> Result<bool> {
        let known = |&value: &usize| Some((values[value].0.known()?, values[value].1));
        let Some(inputs) = self.inputs.iter().map(known).collect::<Option<Vec<_>>>() else { return Ok(false) };
        let inferred = self.outputs.clone().next().and_then(|first| values[first].0.known());
        if self.op.needs_inferred_shape() && inferred.is_none() {
            return Ok(false);
        }
        let (results, _) = trace::trace(|| self.apply_to_placeholders(&inputs, inferred.as_deref(), mode))?;
        for ((shape, dtype), result) in values[self.outputs.clone()].iter_mut().zip(results) {
            self.learn_output(shape, &result.shape().into())?;
            *dtype = result.dtype();
        }
        Ok(true)
    }

    /// Derives what it can of the outputs from inputs that are partly known, and says whether that added anything.
    fn derive_partial_outputs(
        &self,
        values: &mut [(Partial, DType)],
        progress: &mut Progress,
        mode: Mode,
    ) -> Result<bool> {
        if progress.is_traced || progress.rule_states_outputs || self.op.is_opaque() {
            return Ok(false);
        }
        let (inputs, dtypes) = self.read_inputs(values);
        if inputs == progress.derived_for {
            return Ok(false);
        }
        let outputs = partial::outputs(self, &inputs, &dtypes, mode).unwrap_or_default();
        progress.derived_for = inputs;

        let mut learnt = false;
        for ((shape, _), found) in values[self.outputs.clone()].iter_mut().zip(&outputs) {
            learnt |= self.learn_output(shape, found)?;
        }
        Ok(learnt)
    }

    fn learn_output(&self, known: &mut Partial, made: &Partial) -> Result<bool> {
        known.learn(made).ok_or_else(|| {
            let conflict = invalid!("the output has shape {made}, but the rest of the graph needs {known}");
            self.op.blame(Some(&self.name), conflict)
        })
    }

    /// The values that it reads, then those that it writes.
    fn values(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().copied().chain(self.outputs.clone())
    }

    /// Runs the operator inside a trace, on placeholders of these shapes and types.
    fn apply_to_placeholders(
        &self,
        inputs: &[(Shape, DType)],
        inferred_shape: Option<&[usize]>,
        mode: Mode,
    ) -> Result<Outputs> {
        let placeholders =
            inputs.iter().map(|(shape, dtype)| Ok(trace::placeholder(*dtype, Layout::row_major(shape)?)));
        let site = Site { name: &self.name, inferred_shape, out: None };
        let (outputs, _) = self.op.apply(&placeholders.collect::<Result<Vec<_>>>()?, mode, Some(site))?;
        Ok(outputs)
    }
}
