//! Short ways to add common nodes, for translations whose inner lengths only the runtime knows.
//!
//! These do not keep track of shapes. The caller states that of its last result.

use std::ops::Range;

use remx_tensor::{DType, Result};

use super::builder::{Builder, Value};
use super::model::Attr;

impl Builder {
    pub fn shape_of(&mut self, value: &Value) -> Value {
        self.node("Shape", &[value], vec![]).typed(DType::I64)
    }

    /// The length of an axis, as a vector.
    pub fn len_of(&mut self, value: &Value, axis: i64) -> Value {
        self.node("Shape", &[value], vec![("start", Attr::Int(axis)), ("end", Attr::Int(axis + 1))]).typed(DType::I64)
    }

    /// The numbers below a length that is given as a vector.
    pub fn count_to(&mut self, len: &Value) -> Result<Value> {
        let end = self.reshape_by(len, &[])?;
        let [start, step] = [0_i64, 1].map(|number| self.scalar(DType::I64, number));
        Ok(self.node("Range", &[&start?, &end, &step?], vec![]))
    }

    /// One number, in the shape that a vector holds.
    pub fn filled(&mut self, dtype: DType, number: f64, lens: &Value) -> Result<Value> {
        let number = self.scalar(dtype, number)?;
        Ok(self.node("Expand", &[&number, lens], vec![]))
    }

    /// An operator whose second input is a constant list, such as of axes.
    pub fn with_list(&mut self, op: &'static str, value: &Value, list: &[i64]) -> Result<Value> {
        let list = self.integers(list)?;
        Ok(self.node(op, &[value, &list], vec![]))
    }

    /// A reshape in which 0 keeps a length, and -1 takes what is left.
    pub fn reshape_by(&mut self, value: &Value, lens: &[i64]) -> Result<Value> {
        self.with_list("Reshape", value, lens)
    }

    pub fn unsqueeze(&mut self, value: &Value, axes: &[i64]) -> Result<Value> {
        self.with_list("Unsqueeze", value, axes)
    }

    pub fn concat(&mut self, parts: &[&Value], axis: i64) -> Value {
        self.node("Concat", parts, vec![("axis", Attr::Int(axis))])
    }

    pub fn gather(&mut self, value: &Value, indices: &Value, axis: i64) -> Value {
        self.node("Gather", &[value, indices], vec![("axis", Attr::Int(axis))])
    }

    /// One position along the last axis, which is dropped.
    pub fn column(&mut self, value: &Value, at: i64) -> Result<Value> {
        let at = self.scalar(DType::I64, at)?;
        Ok(self.gather(value, &at, -1))
    }

    /// Adjacent positions along the last axis.
    pub fn columns(&mut self, value: &Value, range: Range<i64>) -> Result<Value> {
        let [start, end, axis] = [range.start, range.end, -1].map(|number| self.integers(&[number]));
        Ok(self.node("Slice", &[value, &start?, &end?, &axis?], vec![]))
    }

    /// For each example, its own positions along axis 1.
    pub fn take_rows(&mut self, value: &Value, positions: &Value) -> Result<Value> {
        let positions = self.unsqueeze(positions, &[2])?;
        Ok(self.node("GatherND", &[value, &positions], vec![("batch_dims", Attr::Int(1))]))
    }

    /// The positions of the `count` largest elements along the last axis. Of equal ones, the earlier comes first.
    pub fn top(&mut self, keys: &Value, count: &Value) -> Value {
        let name = self.push(Self::call("TopK", &[keys, count], vec![]), 2);
        Value { name, ..keys.clone() }.typed(DType::I64)
    }

    /// A matrix with a number in further columns, up to a length.
    pub fn pad_columns(&mut self, matrix: &Value, len: &Value, number: f64) -> Result<Value> {
        let present = self.len_of(matrix, 1);
        let missing = self.pointwise("Sub", &[len, &present]);
        let others = self.integers(&[0; 3])?;
        let margins = self.concat(&[&others, &missing], 0);
        let number = self.scalar(matrix.dtype, number)?;
        Ok(self.node("Pad", &[matrix, &margins, &number], vec![]))
    }
}
