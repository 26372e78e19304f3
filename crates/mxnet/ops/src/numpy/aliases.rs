//! The names under which `mx.np` and `mx.npx` share an operator with `mx.nd`.

use remx_tensor::operator::{Alias, register};

macro_rules! aliases {
    ($($name:ident = $of:ident;)*) => {
        $(register!(Alias { name: stringify!($name), of: stringify!($of) });)*
    };
}

aliases! {
    _np_repeat = repeat;
    _npi_Custom = Custom;
    _npi_argsort = argsort;
    _npi_boolean_mask = _contrib_boolean_mask;
    _npi_cast = Cast;
    _npi_copyto = _copyto;
    _npi_expand_dims = expand_dims;
    _npi_gather_nd = gather_nd;
    _npi_histogram = _histogram;
    _npi_scatter_set_nd = _scatter_set_nd;
    _npi_shuffle = _shuffle;
    _npi_slice = slice;
    _npi_slice_assign = _slice_assign;
    _npi_slice_assign_scalar = _slice_assign_scalar;
    _npi_sort = sort;
    _npi_swapaxes = SwapAxis;
    _npi_take = take;
    _npi_tile = tile;
    _npx_erf = erf;
    _npx_erfinv = erfinv;
    _npx_gamma = gamma;
    _npx_gammaln = gammaln;
}

// MXNet 2.0 added these.
aliases! {
    _npi_cumsum = _np_cumsum;
    _npx__random_categorical = _sample_multinomial;
    _npx_add_n = add_n;
    _npx_batch_norm_with_relu = _contrib_BatchNormWithReLU;
    _npx_bipartite_matching = _contrib_bipartite_matching;
    _npx_box_decode = _contrib_box_decode;
    _npx_box_encode = _contrib_box_encode;
    _npx_box_iou = _contrib_box_iou;
    _npx_box_nms = _contrib_box_nms;
    _npx_broadcast_greater = broadcast_greater;
    _npx_ctc_loss = CTCLoss;
    _npx_deformable_convolution = _contrib_DeformableConvolution;
    _npx_group_norm = GroupNorm;
    _npx_instance_norm = InstanceNorm;
    _npx_interleaved_matmul_encdec_qk = _contrib_interleaved_matmul_encdec_qk;
    _npx_interleaved_matmul_encdec_valatt = _contrib_interleaved_matmul_encdec_valatt;
    _npx_interleaved_matmul_selfatt_qk = _contrib_interleaved_matmul_selfatt_qk;
    _npx_interleaved_matmul_selfatt_valatt = _contrib_interleaved_matmul_selfatt_valatt;
    _npx_modulated_deformable_convolution = _contrib_ModulatedDeformableConvolution;
    _npx_norm = norm;
    _npx_pad = Pad;
    _npx_round_ste = _contrib_round_ste;
    _npx_scalar_poisson = _random_poisson;
    _npx_sequence_last = SequenceLast;
    _npx_sequence_reverse = SequenceReverse;
    _npx_sign_ste = _contrib_sign_ste;
    _npx_slice_channel = SliceChannel;
    _npx_slice_like = slice_like;
    _npx_softsign = softsign;
    _npx_stop_gradient = BlockGrad;
    _npx_sync_batch_norm = _contrib_SyncBatchNorm;
    _npx_tensor_poisson = _sample_poisson;
    _sample_categorical = _sample_multinomial;
}
