//! Spells a node of an older operator set as the latest does. What is left of an older form is then an unknown
//! attribute, and so is refused.

use remx_tensor::operator::{Attribute, List};
use remx_tensor::{Attrs, Element, Result, Tensor, bail};

use super::resolve::ValueId;

/// The operators that never reach a symbol under their own names.
pub const REWRITTEN: [&str; 3] = ["Constant", "Scatter", "Upsample"];

pub struct Spelling<'m> {
    pub op: &'m str,
    pub attrs: Attrs,
    pub inputs: Vec<Option<ValueId>>,
    /// Further inputs, with their positions.
    pub constants: Vec<(usize, Tensor)>,
}

impl Spelling<'_> {
    pub fn upgrade(&mut self, opset: i64) -> Result {
        match self.op {
            "Clip" => {
                self.number_to_input::<f64>("min", 1)?;
                self.number_to_input::<f64>("max", 2)?;
            }
            "Pad" => {
                self.list_to_input::<i64>("pads", 1)?;
                self.number_to_input::<f64>("value", 2)?;
            }
            "Slice" => {
                self.list_to_input::<i64>("starts", 1)?;
                self.list_to_input::<i64>("ends", 2)?;
                self.list_to_input::<i64>("axes", 3)?;
            }
            "Split" => self.list_to_input::<i64>("split", 1)?,
            "TopK" => self.number_to_input::<i64>("k", 1)?,
            "Dropout" => self.number_to_input::<f64>("ratio", 1)?,
            "DFT" if opset < 20 => {
                self.set_default("axis", "1");
                self.number_to_input::<i64>("axis", 2)?;
            }
            "Squeeze" | "Unsqueeze" => self.list_to_input::<i64>("axes", 1)?,
            op if op.starts_with("Reduce") => self.list_to_input::<i64>("axes", 1)?,
            "Softmax" | "LogSoftmax" | "Hardmax" if opset < 13 => {
                self.set_default("axis", "1");
                self.attrs.set("flatten", "1");
            }
            "Gemm" | "GroupedMatMul" => {
                for flag in ["transA", "transB"] {
                    if self.attrs.get::<i64>(flag)?.is_some_and(|number| number != 0) {
                        self.attrs.set(flag, "1");
                    }
                }
            }
            "HammingWindow" if opset < 29 => {
                self.set_default("alpha", &(25.0 / 46.0_f64).to_string());
                self.set_default("beta", &(21.0 / 46.0_f64).to_string());
            }
            "Scan" if opset < 9 => bail!("remx does not read its form of operator set {opset}"),
            "Scatter" => self.op = "ScatterElements",
            "Upsample" => self.upgrade_resize()?,
            "Resize" if opset < 11 => self.upgrade_resize()?,
            "RoiAlign" if opset < 16 => self.set_default("coordinate_transformation_mode", "output_half_pixel"),
            "GridSample" => self.drop_prefix_of_mode(),
            "BatchNormalization" if self.attrs.text("spatial") == Some("1") => drop(self.attrs.remove("spatial")),
            _ => {}
        }
        Ok(())
    }

    fn upgrade_resize(&mut self) -> Result {
        self.op = "Resize";
        self.inputs.insert(self.inputs.len().min(1), None);
        self.drop_prefix_of_mode();
        self.set_default("coordinate_transformation_mode", "asymmetric");
        self.set_default("nearest_mode", "simple");
        self.list_to_input::<f64>("scales", 2)
    }

    /// `bilinear` and `bicubic` became `linear` and `cubic`.
    fn drop_prefix_of_mode(&mut self) {
        if let Some(mode) = self.attrs.remove("mode") {
            self.attrs.set("mode", mode.trim_start_matches("bi"));
        }
    }

    fn set_default(&mut self, name: &str, value: &str) {
        if self.attrs.text(name).is_none() {
            self.attrs.set(name, value);
        }
    }

    fn number_to_input<T: Attribute + Element>(&mut self, name: &str, at: usize) -> Result {
        if let Some(number) = self.attrs.get::<T>(name)? {
            self.attrs.remove(name);
            self.constants.push((at, Tensor::from_slice(&[number], &[])?));
        }
        Ok(())
    }

    fn list_to_input<T: Attribute + Element>(&mut self, name: &str, at: usize) -> Result {
        if let Some(list) = self.attrs.get::<List<T>>(name)? {
            self.attrs.remove(name);
            self.constants.push((at, Tensor::vector(&list)?));
        }
        Ok(())
    }
}
