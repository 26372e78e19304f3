//! The fully connected layer.

use crate::prelude::*;

/// Applies a linear map, `y = x · weightᵀ + bias`.
#[derive(Attrs)]
#[op("FullyConnected", alias = "_npx_fully_connected", inputs(data, weight, bias(unless = self.no_bias)))]
pub(crate) struct FullyConnected {
    /// The number of output features.
    num_hidden: usize,
    /// Leave out the bias input.
    #[attr(default = false)]
    no_bias: bool,
    /// Treat every axis after the first as features, and not the last alone.
    #[attr(default = true)]
    flatten: bool,
}

impl Operator for FullyConnected {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let x = if self.flatten { args[0].flatten_from(1)? } else { args[0].clone() };
        Ok(x.linear(&args[1], args.get(2))?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let data = facts.input(0);
        let units = Some(self.num_hidden);
        if data.rank().is_some() {
            facts.require(1, [units, if self.flatten { data.size_from(1) } else { data.dim(-1) }])?;
            // MXNet also takes the bias as a column, which is the shape that a row-sparse one has.
            let is_column = facts.input(2).rank() == Some(2);
            facts.require(2, if is_column { Partial::from([units, Some(1)]) } else { [units].into() })?;
        }
        if facts.is_call() {
            return Ok(());
        }
        facts.produce(0, if self.flatten { [data.dim(0), units].into() } else { data.with(-1, units) })?;
        let output = facts.output(0);
        facts.require(0, if self.flatten { data.with(0, output.dim(0)) } else { output.with(-1, None) })
    }
}
