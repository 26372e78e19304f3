//! The names that fill `nd.sparse` and `sym.sparse`. Each is the ordinary operator, which takes sparse arrays anyway.

use remx_tensor::operator::{Alias, register};

macro_rules! sparse_names {
    ($($name:ident)*) => {
        $(register!(Alias { name: concat!("_sparse_", stringify!($name)), of: stringify!($name) });)*
    };
}

sparse_names! {
    abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil clip cos cosh degrees exp expm1 fix floor gamma gammaln
    log log10 log1p log2 negative radians relu rint round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc
    _contrib_round_ste _contrib_sign_ste digamma log_sigmoid mish
    ElementWiseSum add_n elemwise_add elemwise_div elemwise_mul elemwise_sub where
    broadcast_add broadcast_div broadcast_minus broadcast_mul broadcast_plus broadcast_sub
    cast_storage concat dot make_loss mean norm slice stop_gradient sum zeros_like
    Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput
    adam_update ftrl_update sgd_mom_update sgd_update
}
