//! The `_onnx_...` operators as nodes of a symbol, and the text that says where their operands come from.
//!
//! Beside ONNX's own attributes, such a node has `operands`, with a word for each of ONNX's inputs:
//!
//! | Word | The operand |
//! |---|---|
//! | `$0` | is that input of the node |
//! | `int64[2]{-1,64}` | is a constant of this type, shape and elements |
//! | `%0` | is that result of the node's `steps` |
//! | `_` | is left out |
//!
//! Steps are ONNX nodes that read only constants and shapes, and are computed whenever the node is traced. So
//! `x.reshape(len(y), -1)` has the operands `$0 %1`, and the steps `Shape $1 end=1; Concat %0 int64[1]{-1} axis=0`.

use std::fmt::{self, Display};

use remx_tensor::operator::{Attribute, Dims, List, Signature};
use remx_tensor::{Args, Attrs, DType, Mode, Operator, Outputs, Result, Scalar, Tensor};
use remx_tensor::{ensure, invalid, trace, with_element};

use super::operators::{Call, Kind, Lowering, Reads, Row};

/// The most outputs of a step.
const MAX_STEP_OUTPUTS: usize = 1 << 16;

#[derive(Clone)]
pub enum Operand {
    Absent,
    Input(usize),
    Result(usize),
    Literal(Tensor),
}

impl Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn joined<T: fmt::Debug>(items: &[T]) -> String {
            items.iter().map(|item| format!("{item:?}")).collect::<Vec<_>>().join(",")
        }
        match self {
            Self::Absent => f.write_str("_"),
            Self::Input(at) => write!(f, "${at}"),
            Self::Result(at) => write!(f, "%{at}"),
            Self::Literal(tensor) => {
                let elements = match tensor.dtype() {
                    DType::F64 => tensor.to_vec::<f64>().map(|elements| joined(&elements)),
                    dtype if dtype.is_float() => tensor.to_vec::<f32>().map(|elements| joined(&elements)),
                    _ => tensor.to_vec::<i64>().map(|elements| joined(&elements)),
                };
                write!(f, "{}[{}]{{{}}}", tensor.dtype(), joined(tensor.shape()), elements.map_err(|_| fmt::Error)?)
            }
        }
    }
}

impl Operand {
    fn parse(word: &str) -> Option<Self> {
        if word == "_" {
            return Some(Self::Absent);
        }
        if let Some(number) = word.strip_prefix('$') {
            return number.parse().ok().map(Self::Input);
        }
        if let Some(number) = word.strip_prefix('%') {
            return number.parse().ok().map(Self::Result);
        }
        let (form, elements) = word.strip_suffix('}')?.split_once('{')?;
        let (dtype, shape) = form.split_at(form.find('[')?);
        let shape = Dims::parse(shape)?;
        let elements: Vec<_> = elements.split_terminator(',').map(Scalar::parse).collect::<Option<_>>()?;
        let literal = with_element!(DType::parse(dtype)?, T => {
            Tensor::from_slice(&elements.iter().map(|element| element.cast::<T>()).collect::<Vec<_>>(), &shape)
        });
        literal.ok().map(Self::Literal)
    }
}

/// The text of some operands.
pub fn words(operands: &[Operand]) -> String {
    operands.iter().map(Operand::to_string).collect::<Vec<_>>().join(" ")
}

/// The text of a step.
pub fn step_text(row: &Row, operands: &[Operand], attrs: &Attrs, outputs: usize) -> String {
    let count = (outputs > 1).then(|| format!(" outputs={outputs}"));
    let attrs: String = attrs.iter().map(|(name, value)| format!(" {name}={value}")).chain(count).collect();
    format!("{} {}{attrs}", row.name, words(operands))
}

/// One ONNX operator on its operands.
struct Step {
    row: &'static Row,
    attrs: Attrs,
    lowering: Lowering,
    operands: Vec<Operand>,
    outputs: usize,
}

impl Step {
    /// `results` is the number of those that earlier steps give.
    fn new<'t>(
        row: &'static Row,
        words: impl IntoIterator<Item = &'t str>,
        mut attrs: Attrs,
        results: usize,
    ) -> Result<Self> {
        let operand = |word| match Operand::parse(word) {
            Some(Operand::Result(at)) if at >= results => Err(invalid!("{word} is used before a step gives it")),
            parsed => parsed.ok_or_else(|| invalid!("'{word}' is not an operand")),
        };
        let operands = words.into_iter().map(operand).collect::<Result<Vec<_>>>()?;
        let outputs = attrs.get("outputs")?.unwrap_or(1);
        attrs.remove("outputs");
        row.check_arity(&operands.iter().map(|x| !matches!(x, Operand::Absent)).collect::<Vec<_>>(), outputs)?;
        Ok(Self { row, lowering: row.bind(&attrs)?, attrs, operands, outputs })
    }

    fn parse(text: &str, results: usize) -> Result<Self> {
        let mut words = text.split_whitespace();
        let row = Row::find(words.next().unwrap_or_default())?;
        let attrs = words.clone().filter_map(|word| word.split_once('=')).collect();
        let step = Self::new(row, words.filter(|word| !word.contains('=')), attrs, results)?;
        ensure!(step.outputs <= MAX_STEP_OUTPUTS, "a step has more outputs than the limit of {MAX_STEP_OUTPUTS}");
        Ok(step)
    }

    fn run(&self, inputs: &[Tensor], results: &[Tensor], mode: Mode) -> Result<Outputs> {
        let value = |operand: &Operand| match operand {
            Operand::Absent => None,
            Operand::Input(at) => Some(inputs[*at].clone()),
            Operand::Result(at) => Some(results[*at].clone()),
            Operand::Literal(tensor) => Some(tensor.clone()),
        };
        Call { inputs: self.operands.iter().map(value).collect(), outputs: self.outputs, mode }.run(&self.lowering)
    }

    fn types(&self, inputs: &[Option<DType>], results: &[Option<DType>]) -> Vec<Option<DType>> {
        let dtype = |operand: &Operand| match operand {
            Operand::Absent => None,
            Operand::Input(at) => Some(inputs[*at]),
            Operand::Result(at) => Some(results[*at]),
            Operand::Literal(tensor) => Some(Some(tensor.dtype())),
        };
        let operands: Vec<_> = self.operands.iter().map(dtype).collect();
        (0..self.outputs).map(|output| self.row.output_type(output, &operands, &self.attrs)).collect()
    }
}

/// A node of a symbol.
struct Formula {
    steps: Vec<Step>,
    last: Step,
    inputs: usize,
    /// What a node with subgraphs states of them: the types of their results, and whether one of them is opaque.
    types: List<Option<DType>>,
    holds_opaque: bool,
}

/// Builds the operator of a row from the attributes of a node.
pub fn build(name: &str, attrs: &Attrs) -> Result<Box<dyn Operator>> {
    let mut steps = Vec::new();
    let mut results = 0;
    for text in attrs.text("steps").unwrap_or_default().split_terminator(';') {
        let step = Step::parse(text, results).map_err(|error| error.within("steps"))?;
        results += step.outputs;
        steps.push(step);
    }
    let is_onnxs = |name: &str| !["operands", "steps", "types", "opaque"].contains(&name) && !Attrs::is_hidden(name);
    let own = attrs.iter().filter(|pair| is_onnxs(pair.0)).collect();
    let operands = attrs.require::<String>("operands")?;
    let last = Step::new(Row::find(name)?, operands.split_whitespace(), own, results)?;

    let needed = |operand: &Operand| if let Operand::Input(at) = operand { at.saturating_add(1) } else { 0 };
    let inputs = steps.iter().chain([&last]).flat_map(|step| &step.operands).map(needed).max().unwrap_or(0);
    let types = attrs.get("types")?.unwrap_or_default();
    Ok(Box::new(Formula { steps, last, inputs, types, holds_opaque: attrs.get("opaque")?.unwrap_or(false) }))
}

impl Formula {
    /// They get a trace of their own, which computes operations on constants even where the caller's would not.
    fn results_of_steps(&self, args: &Args) -> Result<Vec<Tensor>> {
        let mut results = Vec::new();
        for step in &self.steps {
            let run = || step.run(args, &results, args.mode).map_err(|error| error.within(step.row.name));
            let (outputs, _) = trace::trace(run)?;
            let is_known = !outputs.iter().any(Tensor::is_traced);
            ensure!(is_known, "a shape depends on a result of {} that is too large to compute ahead", step.row.name);
            results.extend(outputs);
        }
        Ok(results)
    }
}

impl Signature for Formula {
    fn count(&self, _: usize) -> usize {
        self.inputs
    }

    fn outputs(&self) -> usize {
        self.last.outputs
    }
}

impl Operator for Formula {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        self.last.run(args, &self.results_of_steps(args)?, args.mode)
    }

    fn infer_types(&self, inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> bool {
        let mut results = Vec::new();
        for step in &self.steps {
            results.extend(step.types(inputs, &results));
        }
        for (at, (output, found)) in outputs.iter_mut().zip(self.last.types(inputs, &results)).enumerate() {
            *output = self.types.get(at).copied().flatten().or(found);
        }
        true
    }

    fn is_opaque(&self) -> bool {
        let Step { row, operands, .. } = &self.last;
        let needs_data =
            |(at, operand): (usize, &Operand)| matches!(operand, Operand::Input(_)) && row.reads(at) == Reads::Value;
        row.kind == Kind::Opaque || self.holds_opaque || operands.iter().enumerate().any(needs_data)
    }
}

/// A constant of an imported model. It is stored as an auxiliary state, so that training leaves it alone.
#[derive(Attrs)]
#[op("_onnx_Constant", inputs(value(aux)))]
struct Constant {}

impl Operator for Constant {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        Ok(args[0].detach().into())
    }
}
