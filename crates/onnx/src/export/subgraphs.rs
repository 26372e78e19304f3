//! Turns the nodes between the markers of `control.rs` into the subgraphs of `Loop` and `If`.
//!
//! A subgraph reads outer values and initializers by their names. Nothing outside may read one of its own values.

use remx_tensor::{DType, Result, invalid};

use super::builder::{Builder, Mark, Value};
use super::exporter::{Exporter, Part};
use super::model::{Declaration, Subgraph};
use super::size::Size;

/// A subgraph that has begun.
pub struct Scope {
    mark: Mark,
    /// The inputs of the node that will hold it.
    operands: Vec<Value>,
    inputs: Vec<Declaration>,
    /// The first branch, while the second is written.
    then: Option<Subgraph>,
}

impl Exporter {
    fn open(&mut self, operands: Vec<Value>, inputs: &[Value], then: Option<Subgraph>) -> Result<Value> {
        let inputs = inputs.iter().map(|input| self.declare(input)).collect();
        self.scopes.push(Scope { mark: self.graph.mark(), operands, inputs, then });
        self.graph.integers(&[0])
    }

    /// Ends the innermost subgraph. The first of the parts is its token, and the others are its outputs.
    fn close(&mut self, parts: &[Part]) -> Result<(Subgraph, Vec<Value>, Option<Subgraph>)> {
        let mut outputs = Vec::new();
        for value in self.read_all(&parts[1..])? {
            let name = self.graph.push(Builder::call("Identity", &[&value], vec![]), 1);
            outputs.push(self.declare(&Value { name, ..value }));
        }
        let Scope { mark, operands, inputs, then } = self.scopes.pop().ok_or_else(|| invalid!("no body has begun"))?;
        Ok((Subgraph { nodes: self.graph.take_since(mark), inputs, outputs }, operands, then))
    }

    fn parameter(&mut self, role: &str, dtype: DType, shape: &[Size]) -> Value {
        let wanted = format!("{}/{role}", self.graph.scope);
        Value { name: self.graph.claim(&wanted), dtype, shape: shape.to_vec() }
    }

    pub fn begin_loop(&mut self, inputs: &[Part], outputs: &[Part]) -> Result<Vec<Value>> {
        let mut operands = self.read_all(inputs)?;
        let is_state = |(input, output): &(&Part, &Part)| input.shape().len() == output.shape().len();
        let states = inputs[2..].iter().zip(&outputs[1..]).take_while(is_state).count();
        let sequences = operands.split_off(2 + states);
        let mut parameters = vec![self.parameter("step", DType::I64, &[]), self.parameter("goes_on", DType::Bool, &[])];
        for state in &operands[2..] {
            parameters.push(self.parameter("state", state.dtype, &state.shape));
        }
        let mut results = vec![self.open(operands, &parameters, None)?];
        results.extend_from_slice(&parameters[2..]);
        for sequence in &sequences {
            results.push(self.graph.gather(sequence, &parameters[0], 0).shaped(&sequence.shape[1..]));
        }
        Ok(results)
    }

    pub fn end_loop(&mut self, inputs: &[Part], outputs: &[Part], may_end_early: bool) -> Result<Vec<Value>> {
        let (body, operands, _) = self.close(inputs)?;
        let mut results = self.hold("Loop", &operands, vec![("body", body)], outputs);
        if may_end_early {
            for result in &mut results[operands.len() - 2..] {
                *result = self.graph.filled_up(result)?;
            }
        }
        Ok(results)
    }

    pub fn begin_then(&mut self, inputs: &[Part]) -> Result<Value> {
        let condition = self.read_all(inputs)?;
        self.open(condition, &[], None)
    }

    pub fn begin_else(&mut self, inputs: &[Part]) -> Result<Value> {
        let (then, condition, _) = self.close(inputs)?;
        self.open(condition, &[], Some(then))
    }

    pub fn end_if(&mut self, inputs: &[Part], outputs: &[Part]) -> Result<Vec<Value>> {
        let (other, condition, then) = self.close(inputs)?;
        let branches = ["else_branch", "then_branch"].into_iter().zip([other].into_iter().chain(then)).collect();
        Ok(self.hold("If", &condition, branches, outputs))
    }

    /// Adds a node that has subgraphs.
    fn hold(
        &mut self,
        op: &'static str,
        operands: &[Value],
        subgraphs: Vec<(&'static str, Subgraph)>,
        outputs: &[Part],
    ) -> Vec<Value> {
        let call = Builder::call(op, &operands.iter().collect::<Vec<_>>(), vec![]);
        let names = self.graph.push_all(call, outputs.len(), subgraphs);
        names.into_iter().zip(outputs).map(|(name, output)| output.value(name)).collect()
    }
}

impl Builder {
    /// A value that has too few rows for its shape, with zeros for the others. If it has none, a runtime may not know
    /// its other lengths either, so it is filled as a vector.
    fn filled_up(&mut self, rows: &Value) -> Result<Value> {
        let flat = self.reshape_by(rows, &[-1])?;
        let lens = self.sizes(&rows.shape)?;
        let total = self.node("ReduceProd", &[&lens], vec![]);
        let present = self.len_of(&flat, 0);
        let missing = self.pointwise("Sub", &[&total, &present]);
        let zeros = self.filled(rows.dtype, 0.0, &missing)?;
        let whole = self.concat(&[&flat, &zeros], 0);
        Ok(self.node("Reshape", &[&whole, &lens], vec![]).shaped(&rows.shape))
    }
}
