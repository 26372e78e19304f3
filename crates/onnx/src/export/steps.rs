//! What each host step is in ONNX. As for a GPU, a step is known by its name, and its last operand has its settings.

use remx_tensor::{DType, Result, bail};

use super::builder::{Builder, Value, varies};
use super::exporter::{Exporter, Part};

impl Exporter {
    pub fn host_step(&mut self, name: &str, inputs: &[Part], outputs: &[Part]) -> Result<Vec<Value>> {
        let output = &outputs[0];
        let result = match name {
            "onnx.begin_loop" => return self.begin_loop(inputs, outputs),
            "onnx.end_for" => return self.end_loop(inputs, outputs, false),
            "onnx.end_while" => return self.end_loop(inputs, outputs, true),
            "onnx.begin_then" => self.begin_then(inputs)?,
            "onnx.begin_else" => self.begin_else(inputs)?,
            "onnx.end_if" => return self.end_if(inputs, outputs),
            "onnx.lstm" | "onnx.gru" | "onnx.rnn_tanh" | "onnx.rnn_relu" => {
                let inputs = self.read_all(inputs)?;
                return Ok(self.graph.recurrent_layer(name, &inputs, outputs));
            }
            "onnx.resize" | "onnx.resize_corners" => {
                let inputs = self.read_all(inputs)?;
                self.graph.interpolate(&inputs[0], &inputs[1], name == "onnx.resize_corners")?
            }
            "onnx.adaptive_average" => {
                let images = self.read(&inputs[0])?;
                self.graph.adaptive_average(images, output.shape())?
            }
            "onnx.roi_pool" => {
                let ([images, regions], settings) = self.in_single_precision(inputs)?;
                self.graph.roi_pool(&images, &regions, settings[0], output.shape())?
            }
            "roi_align" => {
                let ([planes, regions], settings) = self.in_single_precision(inputs)?;
                self.graph.roi_align(&planes, &regions, &settings, output.shape())?
            }
            "nms" => {
                let ([rows], settings) = self.in_single_precision(inputs)?;
                self.graph.box_nms(&rows, &settings)?
            }
            "rank_detections" => {
                let ([scores, boxes], settings) = self.in_single_precision(inputs)?;
                self.graph.rank_detections(&scores, &boxes, &settings)?
            }
            "propose_regions" => {
                let (operands, settings) = self.in_single_precision(inputs)?;
                self.graph.propose_regions(&operands, &settings, output.shape()[1])?
            }
            "check_range" => {
                let inputs = self.read_all(inputs)?;
                self.graph.check_range(&inputs[0], &inputs[1])?
            }
            _ => bail!("it cannot be exported, since it runs code that is not made of tensor operations"),
        };
        Ok(vec![self.graph.cast(&result, output.dtype).shaped(output.shape())])
    }

    /// The operands of a detection step, in the one type that ONNX suppresses boxes in, and its settings.
    fn in_single_precision<const N: usize>(&mut self, inputs: &[Part]) -> Result<([Value; N], Vec<f64>)> {
        let settings = self.known(&inputs[N]).ok_or_else(|| varies("a setting"))?.to_vec()?;
        let operands = self.read_all(&inputs[..N])?;
        Ok((std::array::from_fn(|at| self.graph.cast(&operands[at], DType::F32)), settings))
    }
}

impl Builder {
    /// ONNX has no assertion, but a runtime refuses a gather that is out of bounds.
    fn check_range(&mut self, values: &Value, range: &Value) -> Result<Value> {
        let low = self.column(range, 0)?;
        let high = self.column(range, 1)?;
        let is_outside = self.evaluate([values, &low, &high], |[x, low, high]| 1.0 - x.ge(low) * x.le(high))?;
        let index = self.cast(&is_outside, DType::I64);
        let zero = self.integers(&[0])?;
        let zeros = self.gather(&zero, &index, 0);
        self.evaluate([values, &zeros], |[x, zero]| x + zero)
    }
}
