//! Checks of values, which raise their errors when those values are computed.

use std::fmt::{self, Display};

use crate::prelude::*;

/// The values that a parameter may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    Any,
    Finite,
    Zero,
    Positive,
    NotNegative,
    Probability,
    PositiveProbability,
    Percentage,
}

impl Domain {
    pub fn contains(self, x: f64) -> bool {
        match self {
            Self::Any => true,
            Self::Finite => x.is_finite(),
            Self::Zero => x == 0.0,
            Self::Positive => x > 0.0,
            Self::NotNegative => x >= 0.0,
            Self::Probability => (0.0..=1.0).contains(&x),
            Self::PositiveProbability => x > 0.0 && x <= 1.0,
            Self::Percentage => (0.0..=100.0).contains(&x),
        }
    }

    /// The error for a value of a named parameter that lies outside.
    pub fn refusal(self, name: &str, value: impl Display) -> Error {
        Error::value(format_args!("{name} is {value}, but needs to be {self}"))
    }

    /// The values of a named parameter as real numbers, without a gradient. NaN passes, so that it spreads as it does
    /// elsewhere.
    pub fn check_parameter(self, x: &Tensor, name: &'static str) -> Result<Tensor> {
        let x = x.detach().to_real()?;
        let outputs = [(x.dtype(), x.shape())];
        let copy =
            Tensor::host("check_parameter", (name, self), &[&x], &outputs, |&(name, domain), inputs, outputs| {
                with_real!(inputs[0].dtype, T => {
                    let values = inputs[0].values::<T>();
                    if let Some(bad) = values.iter().find(|x| !x.is_nan() && !domain.contains(x.cast())) {
                        return Err(domain.refusal(name, bad));
                    }
                    outputs[0].values().copy_from_slice(values);
                });
                Ok(())
            })?;
        Ok(copy[0].clone())
    }

    /// The same values with their gradient, which raise `message` unless all of them are in this domain.
    pub fn assert(self, x: &Tensor, message: impl Into<String>) -> Result<Tensor> {
        let wide = x.detach().cast(DType::F64)?;
        let attrs = (self, message.into());
        let passed = Tensor::host("assert", attrs, &[&wide], &[(DType::Bool, &[])], |attrs, inputs, outputs| {
            let (domain, message) = attrs;
            if !inputs[0].values().iter().all(|&x| domain.contains(x)) {
                return Err(Error::value(message));
            }
            outputs[0].values::<u8>()[0] = 1;
            Ok(())
        })?;
        // The result depends on the test, so that no compiler drops it.
        x.zip(&passed[0], |x, passed| passed.select(x, 0.0))
    }
}

impl Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "a number",
            Self::Finite => "finite",
            Self::Zero => "zero",
            Self::Positive => "positive",
            Self::NotNegative => "zero or more",
            Self::Probability => "from 0 to 1",
            Self::PositiveProbability => "above 0 and at most 1",
            Self::Percentage => "from 0 to 100",
        })
    }
}
