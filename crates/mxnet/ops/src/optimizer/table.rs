//! The notation that update operators are declared in, and the glossary of their attributes.

/// Registers operators that share their attributes and their rule.
///
/// ```text
/// update! {
///     /// What it does.
///     name (weight, grad, mut mom),
///     other_name (weight, grad, mut mom, mut weight32, shared scale);
///     (lr, momentum = 0.0) for COUNT => |step| ...
/// }
/// ```
///
/// A `mut` input is a state. The attributes are variables in the rule. With `for COUNT`, the inputs come as one list
/// that repeats them for that many weights, except for the `shared` ones, which end it.
macro_rules! update {
    ($(#[doc = $doc:expr])* $($name:ident ($($($word:ident)+),*)),+;
     ($($attr:ident $(= $default:literal)?),*) $(for $count:expr)? => $rule:expr) => {
        const _: () = {
            use remx_tensor::operator::{AttrInfo, Attribute, Definition, InputInfo, register};
            use $crate::optimizer::step::{Input, Update};

            const DOC: &str = concat!($($doc, "\n"),*);
            const LISTED: bool = !stringify!($($count)?).is_empty();
            const ATTRS: &[AttrInfo] = &[$(AttrInfo {
                name: stringify!($attr),
                doc: meaning!($attr),
                default: update!(@shown $($default)?),
                expected: <kind!($attr) as Attribute>::expected,
            }),*];

            fn build(attrs: &Attrs, inputs: &'static [Input]) -> Result<Box<dyn Operator>> {
                $(let $attr: kind!($attr) = update!(@read attrs $attr $($default)?);)*
                let count = update!(@count $($count)?);
                Ok(Box::new(Update::new(inputs, count, $rule)?))
            }

            $(register!(Definition {
                name: stringify!($name),
                aliases: &[],
                doc: DOC,
                inputs: if LISTED {
                    &[InputInfo { list: true, ..InputInfo::plain("data") }]
                } else {
                    &[$(update!(@input $($word)+).info()),*]
                },
                attrs: Some(ATTRS),
                build: |attrs| build(attrs, const { &[$(update!(@input $($word)+)),*] }),
            });)+
        };
    };
    (@input $name:ident) => { Input::Read(stringify!($name)) };
    (@input mut $name:ident) => { Input::State(stringify!($name)) };
    (@input shared $name:ident) => { Input::Shared(stringify!($name)) };
    (@count) => { None };
    (@count $count:expr) => { Some($count) };
    (@shown) => { None };
    (@shown $default:literal) => { Some(match stringify!($default).as_bytes() {
        b"true" => "True",
        b"false" => "False",
        _ => stringify!($default),
    }) };
    (@read $attrs:ident $attr:ident) => { $attrs.require(stringify!($attr))? };
    (@read $attrs:ident $attr:ident $default:literal) => { $attrs.get(stringify!($attr))?.unwrap_or($default) };
}

/// Defines `kind!(name)`, the type of an attribute, and `meaning!(name)`.
macro_rules! glossary {
    ($($($name:ident)|+: $kind:ty = $meaning:literal;)*) => {
        macro_rules! kind { $($(($name) => { $kind };)+)* }
        macro_rules! meaning { $($(($name) => { $meaning };)+)* }
    };
}

glossary! {
    lr: f64 = "The learning rate.";
    wd: f64 = "The weight decay.";
    eta: f64 = "A factor for the whole step.";
    lrs | learning_rates: List<f64> = "The learning rate of each weight.";
    wds: List<f64> = "The weight decay of each weight.";
    etas: List<f64> = "A factor for the whole step of each weight.";
    t: f64 = "The number of this step, from 1.";
    step_count: List<f64> = "The number of each weight's step, from 1.";
    num_weights | num_tensors: usize = "The number of weights.";
    rescale_grad: f64 = "A factor for the gradient.";
    clip_gradient | clip_grad: f64 = "The largest size of an element of the gradient. A negative value means no limit.";
    clip_weights: f64 = "The largest size of an element of the weight. A negative value means no limit.";
    lazy_update: bool = "With a row-sparse gradient, update only its rows.";
    mxnet2: bool = "Follow MXNet 2.0's rule, which adds the decay to the clipped gradient before all else.";
    momentum | gamma2: f64 = "The share of the last step that is repeated.";
    beta1: f64 = "The share of the average gradient that is kept.";
    beta2 | gamma1 | rho: f64 = "The share of the average square that is kept.";
    epsilon: f64 = "A small number that keeps a divisor from zero.";
    bias_correction: bool = "Make up for the averages having started at zero.";
    lower_bound: f64 = "The least that the weight's norm counts as. A negative value means no limit.";
    upper_bound: f64 = "The most that the weight's norm counts as. A negative value means no limit.";
    wd_lh: f64 = "A decay of the weight itself, which does not pass through the momentum.";
    lamda: f64 = "The strength of the correction for delay.";
    lamda1: f64 = "The strength of the L1 penalty.";
    beta: f64 = "What is added to the root of the summed squares.";
    grad_share: f64 = "The share of the gradient in the step.";
    mean_share: f64 = "The share of the average gradient in the step.";
}
