//! The layers of neural networks.

pub(crate) mod activation;
pub(crate) mod batch_norm;
pub(crate) mod convolution;
mod ctc;
pub(crate) mod dense;
pub(crate) mod dropout;
mod local_response;
pub(crate) mod loss;
pub(crate) mod normalization;
mod patches;
pub(crate) mod pooling;
mod recurrent;
mod resize;
pub(crate) mod sampling;
pub(crate) mod softmax;
pub(crate) mod window;
