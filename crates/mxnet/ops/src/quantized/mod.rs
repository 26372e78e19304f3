//! Operators on 8-bit integers.

mod convert;
mod entropy;
mod intgemm;
mod layers;
mod range;
mod scaled;
mod twin;
