//! Which dtype each call computes in.

use remx_tensor::operator::Definition;
use remx_tensor::{Attrs, DType, Error, Result};
use rustc_hash::FxHashMap;

use super::lists::{self, Condition, FULL_PRECISION, LOSS_LAYERS, LOW_PRECISION};

/// What the floating-point inputs of a call are converted to. `float64` is never converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// They stay as they are.
    Unchanged,
    /// The widest of their dtypes.
    Widest,
    /// This dtype.
    Fixed(DType),
}

/// Lists that replace the default ones. An operator in such a list takes priority over a default list too.
#[derive(Default)]
pub struct Overrides {
    /// The operators that compute in 16 bits.
    pub low_precision: Option<Vec<String>>,
    /// The operators that compute in `float32`.
    pub full_precision: Option<Vec<String>>,
    /// The operators that sometimes compute in `float32`.
    pub conditions: Option<Vec<Condition>>,
}

/// The precision of every call, in graphs and on arrays alike.
pub struct Policy {
    target: DType,
    /// By [`family`], as are the conditions.
    dtypes: FxHashMap<String, DType>,
    conditions: FxHashMap<String, Vec<Condition>>,
}

impl Policy {
    /// The policy whose 16-bit dtype is `target`.
    pub fn new(target: DType, overrides: Overrides) -> Result<Self> {
        if !matches!(target, DType::F16 | DType::BF16) {
            return Err(Error::value(format!("target_dtype is {target}, but needs to be float16 or bfloat16")));
        }
        let mut dtypes = FxHashMap::default();
        if overrides.low_precision.is_none() {
            dtypes.extend(LOW_PRECISION.map(|name| (family(name), target)));
        }
        if overrides.full_precision.is_none() {
            let listed = FULL_PRECISION.iter().flat_map(|line| line.split(' ')).chain(LOSS_LAYERS);
            let linear_algebra = Definition::all_names().filter(|name| name.starts_with("_linalg_"));
            dtypes.extend(listed.chain(linear_algebra).map(|name| (family(name), DType::F32)));
        }
        if target == DType::BF16 {
            // As in MXNet. A recurrent layer computes in float32 anyway, so narrowing its weights only costs time.
            dtypes.insert(family("RNN"), DType::F32);
        }

        let mut chosen = FxHashMap::default();
        for (dtype, names) in [(target, overrides.low_precision), (DType::F32, overrides.full_precision)] {
            for name in names.unwrap_or_default() {
                if Definition::find(&name).is_err() {
                    return Err(Error::value(format!("there is no operator '{name}' to compute in {dtype}")));
                }
                if *chosen.entry(family(&name)).or_insert(dtype) != dtype {
                    return Err(Error::value(format!("'{name}' is listed both for {target} and for float32")));
                }
            }
        }
        dtypes.extend(chosen);

        let mut conditions = FxHashMap::<_, Vec<_>>::default();
        for condition in overrides.conditions.unwrap_or_else(lists::default_conditions) {
            conditions.entry(family(&condition.operator)).or_default().push(condition);
        }
        Ok(Self { target, dtypes, conditions })
    }

    /// The 16-bit dtype.
    pub fn target(&self) -> DType {
        self.target
    }

    /// The precision of a call with this many inputs.
    pub fn precision(&self, operator: &str, attrs: &Attrs, inputs: usize) -> Precision {
        let family = family(operator);
        let holds = |condition: &Condition| {
            let given = attrs.text(&condition.attribute).unwrap_or("None");
            condition.values.iter().any(|value| value == given)
        };
        if self.conditions.get(&family).is_some_and(|conditions| conditions.iter().any(holds)) {
            Precision::Fixed(DType::F32)
        } else if let Some(&dtype) = self.dtypes.get(&family) {
            Precision::Fixed(dtype)
        } else if inputs > 1 && !lists::takes_mixed_inputs(&family) {
            Precision::Widest
        } else {
            Precision::Unchanged
        }
    }

    /// The names and aliases, sorted, of the operators that have a precision when they get all their inputs.
    pub fn operators_with(&self, precision: Precision) -> Vec<&'static str> {
        let has_it = |definition: &&Definition| {
            let inputs = definition.inputs.iter().map(|input| if input.list { 2 } else { 1 }).sum();
            self.precision(definition.name, &Attrs::default(), inputs) == precision
        };
        let mut names: Vec<_> = Definition::all().filter(has_it).flat_map(Definition::names).collect();
        names.sort_unstable();
        names
    }
}

/// Whether an operator makes its own gradient, so that scaling the loss has no effect on it.
pub fn is_loss_layer(operator: &str) -> bool {
    let own = family(operator);
    LOSS_LAYERS.iter().any(|name| family(name) == own)
}

/// What an operator's name has in common with its aliases, and with its twin in `mx.np`.
fn family(operator: &str) -> String {
    let name = Definition::find(operator).map_or(operator, |definition| definition.name);
    let prefixes = ["_contrib_", "_sparse_", "_np_", "_npi_", "_npx_"];
    let stem = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    stem.to_lowercase().replace('_', "")
}
