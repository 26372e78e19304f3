"""Optimizer steps. Each rule is stated once in NumPy, and checked in every form that its operators have."""

import numpy as np
from operators.runner import Sparse, case, refusal, row_sparse, uniform

LR, WD, SCALE, LIMIT, MOMENTUM, BETA1, BETA2, EPS, T = 0.1, 0.05, 0.8, 0.5, 0.9, 0.8, 0.95, 1e-3, 3
SCALING = {"rescale_grad": SCALE, "clip_gradient": LIMIT}
USUAL = {"lr": LR, "wd": WD, **SCALING}
BETAS = {"beta1": BETA1, "beta2": BETA2, "epsilon": EPS}
LRS, WDS, SHAPES = (0.1, 0.3), (0.05, 0.0), ((3, 4), (5,))


def limited(g):
    return np.clip(g, -LIMIT, LIMIT)


def penalized(w, g, wd=WD):
    return limited(SCALE * g + wd * w)


def moments(g, mean, var):
    return BETA1 * mean + (1 - BETA1) * g, BETA2 * var + (1 - BETA2) * g * g


def sgd(w, g, lr=LR, wd=WD):
    return [w - lr * (limited(SCALE * g) + wd * w)]


def heavy(w, g, mom, lr=LR, wd=WD):
    new = sgd(w, g, lr, wd)[0] + MOMENTUM * mom
    return new, new - w


def nag(w, g, mom):
    pull = w - sgd(w, g)[0]
    new = w + MOMENTUM**2 * mom - (1 + MOMENTUM) * pull
    return new, MOMENTUM * mom - (new - sgd(new, g)[0])


def signum(w, g, mom):
    mom = MOMENTUM * mom - (1 - MOMENTUM) * (limited(SCALE * g) + WD * w)
    return (1 - LR * 0.2) * w + LR * np.sign(mom), mom


def dcasgd(w, g, previous):
    return sgd(w, g)[0] - LR * 0.3 * limited(SCALE * g) ** 2 * (w - previous), w


def dcasgd_mom(w, g, mom, previous):
    new = dcasgd(w, g, previous)[0] + MOMENTUM * mom
    return new, new - w, w


def adam(w, g, mean, var, lr=LR, wd=WD):
    mean, var = moments(penalized(w, g, wd), mean, var)
    return w - lr * mean / (var**0.5 + EPS), mean, var


def adamw(w, g, mean, var, lr=LR, wd=WD):
    mean, var = moments(limited(SCALE * g), mean, var)
    return w - 0.7 * (lr * mean / (var**0.5 + EPS) + wd * w), mean, var


def belief(w, g, mean, var):
    mean = moments(penalized(w, g), mean, var)[0]
    var = moments(penalized(w, g) - mean, mean, var)[1] + EPS
    return w - LR * mean / (var**0.5 + EPS), mean, var


def adamax(w, g, mean, peak):
    mean, peak = moments(penalized(w, g), mean, peak)[0], np.maximum(BETA2 * peak, abs(penalized(w, g)))
    return w - LR * mean / (peak + EPS), mean, peak


def nadam(w, g, mean, var):
    mean, var = moments(penalized(w, g), mean, var)
    return w - LR * (0.3 * penalized(w, g) + 0.6 * mean) / ((var / (1 - BETA2**T)) ** 0.5 + EPS), mean, var


def ftml(w, g, old_d, v, z):
    z, v = moments(penalized(w, g), z, v)
    d = (1 - BETA1**T) / LR * ((v / (1 - BETA2**T)) ** 0.5 + EPS)
    z = z - (d - BETA1 * old_d) * w
    return -z / d, d, v, z


def adagrad(w, g, history, wd=0.0):
    history = history + limited(SCALE * g) ** 2
    return w - LR * (limited(SCALE * g) / (history + EPS) ** 0.5 + wd * w), history


def group_adagrad(w, g, history):
    history = history + (limited(SCALE * g) ** 2).mean(1, keepdims=True)
    return w - LR * limited(SCALE * g) / (history + EPS) ** 0.5, history


def rmsprop(w, g, n):
    n = moments(penalized(w, g), 0, n)[1]
    return np.clip(w - LR * penalized(w, g) / (n + EPS) ** 0.5, -0.6, 0.6), n


def graves(w, g, n, mean, delta):
    n, mean = rmsprop(w, g, n)[1], BETA2 * mean + (1 - BETA2) * penalized(w, g)
    delta = MOMENTUM * delta - LR * penalized(w, g) / (n - mean**2 + EPS) ** 0.5
    return w + delta, n, mean, delta


def adadelta(w, g, grads, steps):
    grads = moments(limited(SCALE * g), 0, grads)[1]
    delta = ((steps + EPS) / (grads + EPS)) ** 0.5 * limited(SCALE * g)
    return w - delta - WD * w, grads, moments(delta, 0, steps)[1]


def ftrl(w, g, z, old_n):
    n = old_n + limited(SCALE * g) ** 2
    z = z + limited(SCALE * g) - (n**0.5 - old_n**0.5) * w / LR
    return np.where(abs(z) > 0.3, (np.sign(z) * 0.3 - z) / ((2 + n**0.5) / LR + WD), 0), z, n


def corrected(x, var, w, wd):
    return x / ((var / (1 - BETA2**T)) ** 0.5 + EPS) + wd * w


def direction(w, g, mean, var, wd=WD):
    mean, var = moments(limited(SCALE * g), mean, var)
    return corrected(mean / (1 - BETA1**T), var, w, wd), mean, var


def trusted(w, step):
    return step * np.clip(np.linalg.norm(w), 0.5, 1.5) / np.linalg.norm(step)


def lamb(w, g, mean, var, lr, wd):
    step, mean, var = direction(w, g, mean, var, wd)
    return w - lr * trusted(w, step), mean, var


def lans(w, g, mean, var, lr, wd):
    g = limited(g / np.linalg.norm(g))
    mean, var = moments(g, mean, var)
    steady, fresh = (trusted(w, corrected(x, var, w, wd)) for x in (mean / (1 - BETA1**T), g))
    return w - lr * (BETA1 * steady + (1 - BETA1) * fresh), mean, var


def arrays(states, shape=(4, 3), mixed=False):
    """The inputs of one weight. Falling states keep every root real."""
    w, g = uniform(*shape), uniform(*shape)
    kept = [uniform(*shape, low=0.6 / 2**at, high=0.9 / 2**at) for at in range(states)]
    return [w.astype("f2"), g.astype("f2"), *(x.astype("f4") for x in (*kept, w))] if mixed else [w, g, *kept]


def update(op, rule, groups, attrs, mixed=False, shared=(), rates=({},), **options):
    """A case whose inputs are those of some weights, and then the shared ones."""
    stride = len(groups[0])

    def results(inputs):
        for at, own in enumerate(rates):
            w, g, *states = inputs[at * stride : (at + 1) * stride]
            new, *states = rule(*map(np.float64, (states.pop() if mixed else w, g)), *states, **own)
            yield new, dict(enumerate([*states, new] if mixed else states, at * stride + 2))

    def expect(*inputs):
        weights = tuple(new for new, _ in results(inputs))
        return weights if len(weights) > 1 else weights[0]

    def mutates(*inputs):
        return {at: state for _, states in results(inputs) for at, state in states.items()}

    inputs = [*(x for group in groups for x in group), *shared]
    skip = ("single", "aliased", "gradients")
    case(op, inputs, attrs, expect, mutates=mutates, varied=(), skip=skip, tolerance=1e-3 * mixed, **options)


SINGLE = [
    ("sgd_update mp_sgd_update", sgd, 0, USUAL),
    ("sgd_mom_update mp_sgd_mom_update", heavy, 1, USUAL | {"momentum": MOMENTUM}),
    ("nag_mom_update mp_nag_mom_update", nag, 1, USUAL | {"momentum": MOMENTUM}),
    ("signsgd_update", lambda w, g: [(1 - LR * WD) * w - LR * np.sign(g)], 0, USUAL),
    ("signum_update", signum, 1, USUAL | {"momentum": MOMENTUM, "wd_lh": 0.2}),
    ("_dcasgd_update", dcasgd, 1, USUAL | {"lamda": 0.3}),
    ("_dcasgd_mom_update", dcasgd_mom, 2, USUAL | {"lamda": 0.3, "momentum": MOMENTUM}),
    ("adam_update", adam, 2, USUAL | BETAS),
    ("_belief_update", belief, 2, USUAL | BETAS),
    ("_adamax_update", adamax, 2, USUAL | BETAS),
    ("_nadam_update", nadam, 2, USUAL | BETAS | {"t": T, "grad_share": 0.3, "mean_share": 0.6}),
    ("ftml_update", ftml, 3, BETAS | {"lr": LR, "wd": WD, "t": T, "rescale_grad": SCALE, "clip_grad": LIMIT}),
    ("_sparse_adagrad_update", lambda *x: adagrad(*x, wd=WD), 1, USUAL | {"epsilon": EPS}),
    ("rmsprop_update", rmsprop, 1, USUAL | {"gamma1": BETA2, "epsilon": EPS, "clip_weights": 0.6}),
    ("rmspropalex_update", graves, 3, USUAL | {"gamma1": BETA2, "gamma2": MOMENTUM, "epsilon": EPS}),
    ("_adadelta_update", adadelta, 2, SCALING | {"wd": WD, "rho": BETA2, "epsilon": EPS}),
    ("ftrl_update", ftrl, 2, USUAL | {"lamda1": 0.3, "beta": 2}),
    ("lamb_update_phase1", direction, 2, SCALING | BETAS | {"wd": WD, "t": T}),
]
for names, rule, states, attrs in SINGLE:
    for mixed, name in enumerate(names.split()):
        update(name, rule, [arrays(states, mixed=mixed)], attrs, mixed)


def lazily(rule):
    def on_rows(w, g, *states):
        touched = g.any(axis=1, keepdims=True)
        return [np.where(touched, new, old) for new, old in zip(rule(w, g, *states), (w, *states), strict=True)]

    return on_rows


def with_sparse_gradient(inputs, whole=False):
    w, g, *states = inputs
    w, *states = (row_sparse(x) if whole else x for x in (w, *states))
    return [w, Sparse("row_sparse", g * [[1], [0], [0], [1]]), *states]


for names, rule, states, attrs in SINGLE:
    if (name := names.split()[0]) in ("sgd_update", "sgd_mom_update", "adam_update"):
        update(name, lazily(rule), [with_sparse_gradient(arrays(states))], attrs)
        update(name, rule, [with_sparse_gradient(arrays(states))], attrs | {"lazy_update": False})
    if name in ("sgd_update", "sgd_mom_update", "adam_update", "ftrl_update"):
        update(name, lazily(rule), [with_sparse_gradient(arrays(states), whole=True)], attrs, storage="row_sparse")

for name, rule, states, attrs in ("sgd", sgd, 0, SCALING), ("sgd_mom", heavy, 1, SCALING | {"momentum": MOMENTUM}):
    inputs = with_sparse_gradient(arrays(states))
    options = {"shared": ([LR], [WD]), "differs": "MXNet has no such operator"}
    update(f"_preloaded_lazy_{name}_update", lazily(rule), [inputs], attrs, **options)

ADAGRAD = SCALING | {"lr": LR, "epsilon": EPS}
update("_sparse_adagrad_update", adagrad, [with_sparse_gradient(arrays(1))], ADAGRAD)
for inputs in arrays(0), with_sparse_gradient(arrays(0)):
    update("_contrib_group_adagrad_update", group_adagrad, [[*inputs, uniform(4, 1, low=0)]], ADAGRAD)

FROM_2 = "It came with MXNet 2.0"
RATES = [{"lr": lr, "wd": wd} for lr, wd in zip(LRS, WDS, strict=True)]
ADAMW = BETAS | {"clip_gradient": LIMIT}
BOUNDS = {"lower_bound": 0.5, "upper_bound": 1.5}
LAMB = SCALING | BETAS | BOUNDS | {"learning_rates": LRS, "wds": WDS, "step_count": (T, T), "num_tensors": 2}
attrs = SCALING | BETAS | {"lrs": LRS, "wds": WDS, "num_weights": 2}
groups = [arrays(2, shape) for shape in SHAPES]
update("_multi_adam_update", adam, groups, attrs, False, (), RATES, differs="MXNet has no such operator")
for mixed, mp in enumerate(("", "mp_")):
    dtype = "f4" if mixed else "f8"

    def several(op, rule, states, attrs, shared=(), mixed=mixed):
        differs = "In MXNet's graphs the states are auxiliary" if (mixed or "lamb" in op) and "lans" not in op else ""
        differs = "MXNet reads rescale_grad as float32" if op == "_multi_adamw_update" else differs
        groups = [arrays(states, shape, mixed) for shape in SHAPES]
        update(op, rule, groups, attrs, mixed, shared, RATES, differs=differs)

    for states, (name, rule) in enumerate({"sgd": sgd, "sgd_mom": heavy}.items()):
        attrs = SCALING | {"num_weights": 2} | ({"momentum": MOMENTUM} if states else {})
        several(f"multi_{mp}{name}_update", rule, states, attrs | {"lrs": LRS, "wds": WDS})
        several(f"preloaded_multi_{mp}{name}_update", rule, states, attrs, np.array([LRS, WDS], dtype))
    several(f"_multi_{mp}lamb_update", lamb, 2, LAMB)
    several(f"_multi_{mp}lans_update", lans, 2, LAMB)
    attrs = ADAMW | {"lrs": LRS, "wds": WDS, "etas": (0.7, 0.7), "num_weights": 2}
    several(f"_multi_{mp}adamw_update", adamw, 2, attrs, [np.array([SCALE], dtype)])
    for scale in SCALE, 0, np.inf, np.nan:
        rule = adamw if scale == SCALE else lambda w, g, *states: (w, *states)
        attrs = ADAMW | {"lr": LR, "wd": WD, "eta": 0.7}
        differs = "MXNet overwrites grad with its scaled value" if scale == SCALE and not mixed else ""
        shared = [np.array([scale], dtype)]
        update(f"_{mp}adamw_update", rule, [arrays(2, mixed=mixed)], attrs, mixed, shared, differs=differs)
        # With `eta`, this is the learning rate of `belief`.
        attrs = attrs | {"lr": LR / 0.7}
        rule = belief if scale == SCALE else rule
        update(f"_{mp}adabelief_update", rule, [arrays(2, mixed=mixed)], attrs, mixed, shared, differs=FROM_2)
    attrs = ADAMW | {"lrs": (LR, LR / 2), "wds": (WD, WD), "etas": (1, 2), "num_weights": 2}
    groups = [arrays(2, shape, mixed) for shape in SHAPES]
    shared = [np.array([SCALE], dtype)]
    update(f"_multi_{mp}adabelief_update", belief, groups, attrs, mixed, shared, ({}, {}), differs=FROM_2)

for r1, r2, ratio in (1.0, 4.0, 0.25), (3.0, 2.0, 0.75), (0.1, 2.0, 0.25), (1.0, 0.0, 1.0):
    inputs = [*arrays(0), [r1], [r2]]
    case("lamb_update_phase2", inputs, BOUNDS | {"lr": LR}, inputs[0] - LR * ratio * inputs[1], varied=())

w, g, mean, var, wide = arrays(2, mixed=True)
step, *averages = direction(wide, g.astype("f4"), mean, var)
options = {"varied": (), "tolerance": 1e-3, "skip": ("single", "aliased")}
attrs = SCALING | BETAS | {"wd": WD, "t": T}
changed = dict(enumerate(averages, 2))
case("mp_lamb_update_phase1", [w, g, mean, var, wide], attrs, step, mutates=lambda *_: changed, returns="f4", **options)
moved = wide - LR * step / 2
inputs = [w, step.astype("f4"), *np.array([[1], [2]], "f4"), wide]
options["differs"] = "MXNet leaves another value in weight32"
case("mp_lamb_update_phase2", inputs, {"lr": LR}, moved, mutates=lambda *_: {4: moved}, **options)

inputs = [[0.1, 0.2, 0.3], [4.0, 0.0, 9.0], [1.0, 1.0, 0.0], [0.5, 0.5, 0.5]]
case("multi_lars", inputs, {"eta": 0.1, "eps": 0.5, "rescale_grad": 0.5}, np.array([0.01, 0.2, 0.3]), varied=())

measured = {"varied": (), "returns": "float32", "skip": ("single",), "tolerance": 1e-6}
inputs = [uniform(3, 4), uniform(5), row_sparse(uniform(6, 2), 0.5)]
case("multi_sum_sq", inputs, {"num_arrays": 3}, lambda *all: np.array([(x * x).sum() for x in all]), **measured)
own = {"varied": (), "skip": ("single",), "differs": "MXNet has no such operator"}
case("_multi_square_sum", inputs, {"num_arrays": 3}, lambda *all: np.array([sum((x * x).sum() for x in all)]), **own)
for square_sum, factor in (16.0, 0.5), (1.0, 1):
    inputs = [uniform(3, 4), uniform(5, dtype="f4"), row_sparse(uniform(6, 2), 0.5), [square_sum]]
    scaled = tuple(getattr(x, "values", x) * factor for x in inputs[:3])
    storage = ("default", "default", "row_sparse")
    case("_multi_clip_norm", inputs, {"num_arrays": 3, "max_norm": 2}, scaled, storage=storage, tolerance=1e-6, **own)
for last, finite in (1.0, 1), (np.inf, 0), (-np.inf, 0), (np.nan, 0):
    case("all_finite", [[0.0, last]], {}, np.array([finite]), **measured)
    case("multi_all_finite", [uniform(2, 2), [0.0, last]], {"num_arrays": 2}, np.array([finite]), **measured)

refusal("sgd_update", [uniform(2, 3), uniform(3, 2)], {"lr": LR}, r"grad has shape \(3, 2\)")
refusal("sgd_mom_update", [uniform(2), uniform(2), uniform(2, dtype="f4")], {"lr": LR}, "mom has dtype float32")
refusal("multi_sgd_update", arrays(0), {"lrs": LRS, "wds": WDS}, "lrs has 2 entries, but there are 1 weights")
refusal("multi_sgd_update", arrays(0), {"lrs": LRS, "wds": WDS, "num_weights": 2}, "got 2 inputs, but needs 4")
refusal("preloaded_multi_sgd_update", [*arrays(0), LRS, WDS], {}, "lrs has 2 elements, but needs 1")
