//! ONNX's operators as tensor code, in the form that the latest operator set gives them. Each is a row of a table.

/// Registers rows, each as `Name "signature" Attributes = |attributes, call| result;`, with its [`Kind`] after the
/// attributes unless that is `Pure`.
///
/// A signature names the inputs, and after `->` the type of each output. An input may end in `?` if it can be left out
/// or `*` if it repeats, and then in `:value`, `:shape` or `:fixed` for how it is [read](Reads). A type is the first of
/// its alternatives that the node has: an input, an attribute or a dtype. The last output may end in `*` too.
macro_rules! operators {
    ($($name:ident $signature:literal $table:ident $($kind:ident)? = $lower:expr;)*) => {$(
        remx_tensor::operator::register!(remx_tensor::operator::Definition {
            name: concat!("_onnx_", stringify!($name)),
            aliases: &[],
            doc: concat!("ONNX's operator `", stringify!($name), "`, as an imported model holds it."),
            inputs: super::INPUTS,
            attrs: None,
            build: |attrs| crate::import::formula::build(stringify!($name), attrs),
        });
        remx_tensor::operator::register!(super::Row {
            name: stringify!($name),
            signature: $signature,
            kind: [$(super::Kind::$kind,)? super::Kind::Pure][0],
            attrs: <$table as remx_tensor::operator::Table>::ATTRS,
            read: |attrs| super::lowering::<$table, _>(attrs, $lower),
        });
    )*};
}

mod attention;
mod control;
mod creation;
mod indexing;
mod layers;
mod pointwise;
mod quantize;
mod recurrent;
mod reduce;
mod sampling;
mod search;
mod shape;
mod signal;
mod windows;

use std::ops::Index;
use std::sync::LazyLock;

use prelude::*;
use remx_tensor::operator::{AttrInfo, Attribute, InputInfo, Table};
use rustc_hash::FxHashMap;

/// What every family uses.
mod prelude {
    pub use remx_tensor::operator::{Dims, Hint, List};
    pub use remx_tensor::primitive::{Bounds, Reducer};
    pub use remx_tensor::*;

    pub use super::{Call, Plain};
}

const INPUTS: &[InputInfo] = &[InputInfo { list: true, ..InputInfo::plain("data") }];

/// The attributes of an operator that has none.
#[derive(Attrs)]
pub struct Plain {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Its results follow from its inputs, so it may be computed ahead.
    Pure,
    /// It draws random numbers, or holds subgraphs that may.
    Impure,
    /// The shapes of its results depend on its data.
    Opaque,
}

/// What an operator needs of an input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    Data,
    /// Its value, while the operator is traced.
    Value,
    /// Only its shape and its type.
    Shape,
    /// Data that is a setting or a statistic, and no weight.
    Fixed,
}

/// An operator with its attributes read.
pub type Lowering = Box<dyn Fn(&Call) -> Result<Outputs> + Send + Sync>;

fn lowering<T: Table + Send + Sync + 'static, R: Into<Outputs> + 'static>(
    attrs: &Attrs,
    lower: fn(&T, &Call) -> Result<R>,
) -> Result<Lowering> {
    let table = T::read(attrs)?;
    Ok(Box::new(move |call| lower(&table, call).map(Into::into)))
}

pub struct Row {
    pub name: &'static str,
    signature: &'static str,
    pub kind: Kind,
    attrs: &'static [AttrInfo],
    read: fn(&Attrs) -> Result<Lowering>,
}

inventory::collect!(Row);

/// The name in a word of a signature.
fn stem(word: &str) -> &str {
    word.split(['?', '*', ':']).next().unwrap_or_default()
}

impl Row {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Self>()
    }

    pub fn find(name: &str) -> Result<&'static Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, &Row>> =
            LazyLock::new(|| Row::all().map(|row| (row.name, row)).collect());
        BY_NAME.get(name).copied().ok_or_else(|| invalid!("remx lacks ONNX's operator '{name}'"))
    }

    fn inputs(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.signature.split_whitespace().take_while(|&word| word != "->")
    }

    fn outputs(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.signature.split_whitespace().skip(self.inputs().count() + 1)
    }

    /// The word at a position, where the last may repeat.
    fn word(words: impl Iterator<Item = &'static str>, at: usize) -> Option<&'static str> {
        words.enumerate().find(|&(own, word)| own == at || word.contains('*')).map(|found| found.1)
    }

    pub fn reads(&self, input: usize) -> Reads {
        match Self::word(self.inputs(), input).and_then(|word| word.split_once(':')) {
            Some((_, "value")) => Reads::Value,
            Some((_, "shape")) => Reads::Shape,
            Some(_) => Reads::Fixed,
            None => Reads::Data,
        }
    }

    /// Checks which inputs a node has, and the number of its outputs.
    pub fn check_arity(&self, is_given: &[bool], outputs: usize) -> Result {
        for at in 0..is_given.len().max(self.inputs().count()) {
            let Some(word) = Self::word(self.inputs(), at) else {
                bail!("it has {} inputs, but takes at most {at}", is_given.len());
            };
            ensure!(is_given.get(at) == Some(&true) || word.contains('?'), "its input {} is missing", stem(word));
        }
        ensure!(outputs > 0 && Self::word(self.outputs(), outputs - 1).is_some(), "it cannot have {outputs} outputs");
        Ok(())
    }

    /// The type of an output, from that of each input which is there.
    pub fn output_type(&self, output: usize, inputs: &[Option<Option<DType>>], attrs: &Attrs) -> Option<DType> {
        let alternative = |name: &str| match self.inputs().position(|word| stem(word) == name) {
            Some(input) => inputs.get(input).copied().flatten(),
            None => DType::parse(attrs.text(name).unwrap_or(name)).map(Some),
        };
        stem(Self::word(self.outputs(), output)?).split('|').find_map(alternative).flatten()
    }

    /// Reads the attributes. One that is not known might change the result, so it is refused.
    pub fn bind(&self, attrs: &Attrs) -> Result<Lowering> {
        for (name, _) in attrs.iter() {
            ensure!(self.attrs.iter().any(|known| known.name == name), "remx does not know its attribute {name}");
        }
        (self.read)(attrs)
    }
}

/// What a row is applied to. Indexing gives an input that its signature requires.
pub struct Call {
    pub inputs: Vec<Option<Tensor>>,
    /// The number of outputs that are wanted. Any more are dropped.
    pub outputs: usize,
    pub mode: Mode,
}

impl Index<usize> for Call {
    type Output = Tensor;

    fn index(&self, at: usize) -> &Tensor {
        self.get(at).expect("the signature requires this input")
    }
}

impl Call {
    pub fn run(&self, lowering: &Lowering) -> Result<Outputs> {
        let mut outputs = lowering(self)?;
        ensure!(outputs.len() >= self.outputs, "it has {} outputs, but gives {}", self.outputs, outputs.len());
        outputs.truncate(self.outputs);
        Ok(outputs)
    }

    fn get(&self, at: usize) -> Option<&Tensor> {
        self.inputs.get(at)?.as_ref()
    }

    /// The inputs that are there, from a position on.
    fn from(&self, first: usize) -> Vec<Tensor> {
        self.inputs.iter().skip(first).flatten().cloned().collect()
    }

    /// Whether an input is a constant of a trace, whose value costs nothing to read.
    fn is_known(&self, at: usize) -> bool {
        trace::is_active() && !self[at].is_traced()
    }

    /// The elements of an input that is read by value, or none if it is left out.
    fn list<T: Element>(&self, at: usize) -> Result<Vec<T>> {
        let Some(input) = self.get(at) else { return Ok(Vec::new()) };
        // An exporter's trace would write down the conversion, and not compute it.
        if trace::is_active() { Ok(trace::trace(|| input.to_vec())?.0) } else { input.to_vec() }
    }

    /// [`Self::list`] for an input of one element.
    fn number<T: Element>(&self, at: usize) -> Result<Option<T>> {
        let Some(input) = self.get(at) else { return Ok(None) };
        ensure!(input.size() == 1, "input {at} has shape {}, but needs to be one number", Tuple(input.shape()));
        Ok(self.list(at)?.pop())
    }

    /// [`Self::list`] for lengths.
    fn lens(&self, at: usize) -> Result<Shape> {
        let lens = self.list::<i64>(at)?;
        let checked: Option<Shape> = lens.iter().map(|&len| usize::try_from(len).ok()).collect();
        checked.ok_or_else(|| invalid!("{} has a negative length", Tuple(&lens)))
    }

    /// [`Self::lens`] for one length.
    fn len(&self, at: usize) -> Result<Option<usize>> {
        self.number::<i64>(at)?;
        Ok(self.lens(at)?.pop())
    }

    /// The call to compute for a `stash_type`. Only double precision changes it, since nothing is computed in less than
    /// single.
    fn widened(&self, stash_type: DType) -> Result<Self> {
        ensure!(stash_type.is_float(), "stash_type is {stash_type}, but needs to be a floating-point type");
        let widen = |x: &Tensor| if stash_type == DType::F64 { x.cast(DType::F64) } else { Ok(x.clone()) };
        let inputs = self.inputs.iter().map(|input| input.as_ref().map(widen).transpose()).collect::<Result<_>>()?;
        Ok(Self { inputs, outputs: self.outputs, mode: self.mode })
    }

    /// Applies one of MXNet's operators, and gives its first result.
    fn mxnet(&self, name: &str, attrs: Attrs, inputs: &[Tensor]) -> Result<Tensor> {
        let mode = Mode { numpy_shapes: true, ..self.mode };
        Ok(Op::new(name, attrs)?.apply(inputs, mode, None)?.0.swap_remove(0))
    }
}

/// Distinct axes among `rank`, which count from the end if negative.
fn axes_among(axes: &[i64], rank: usize) -> Result<Dims> {
    let found = axes.iter().map(|&axis| Tensor::axis_among(axis as isize, rank)).collect::<Result<Dims>>()?;
    ensure!((1..found.len()).all(|at| !found[..at].contains(&found[at])), "the axes {} repeat", Tuple(axes));
    Ok(found)
}

/// [`axes_among`], where none stand for all.
fn axes_or_all(axes: &[i64], rank: usize) -> Result<Dims> {
    if axes.is_empty() { Ok((0..rank).collect()) } else { axes_among(axes, rank) }
}

/// The positions along one of `rank` axes, ready to broadcast.
fn positions(len: usize, axis: usize, rank: usize) -> Result<Tensor> {
    Tensor::iota(len)?.along(axis, rank)
}

/// The least and the greatest value of a type, which are infinite for floats.
fn limits(dtype: DType) -> [Scalar; 2] {
    let bits = 8 * dtype.size() as u32;
    match dtype {
        _ if dtype.is_float() => [f64::NEG_INFINITY, f64::INFINITY].map(Scalar::Float),
        DType::Bool => [0, 1].map(Scalar::Int),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => [0, (u64::MAX >> (64 - bits)) as i64].map(Scalar::Int),
        _ => [i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)].map(Scalar::Int),
    }
}
