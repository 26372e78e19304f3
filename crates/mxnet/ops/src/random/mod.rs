//! Random samples, and the densities of their distributions.

mod density;
mod discrete;
mod distributions;
pub(crate) mod gamma;
pub(crate) mod samplers;
