"""Random samples, and densities."""

import numpy as np
from operators.runner import case, refusal, uniform
from scipy import stats

#: For each distribution: SciPy's form of it, and parameters that between them take every path of its sampler.
DISTRIBUTIONS = {
    "uniform": (lambda low, high: stats.uniform(low, high - low), {"low": [-2, 0.5], "high": [3, 0.75]}),
    "normal": (stats.norm, {"loc": [-2, 10], "scale": [3, 0.5]}),
    "gamma": (lambda alpha, beta: stats.gamma(alpha, scale=beta), {"alpha": [0.3, 1, 9], "beta": [2, 1, 0.5]}),
    "exponential": (lambda lam: stats.expon(scale=1 / lam), {"lam": [0.25, 4]}),
    "poisson": (stats.poisson, {"lam": [0.5, 9, 10, 75, 1e5]}),
    "binomial": (stats.binom, {"n": [1, 12, 5000], "p": [0.5, 0.9, 0.25]}),
    "negative_binomial": (stats.nbinom, {"k": [1, 20], "p": [0.75, 0.25]}),
    "generalized_negative_binomial": (
        lambda mu, alpha: stats.nbinom(1 / alpha, 1 / (1 + mu * alpha)),
        {"mu": [2, 30], "alpha": [2, 0.125]},
    ),
}

for name, (law, parameters) in DISTRIBUTIONS.items():
    for values in zip(*parameters.values(), strict=True):
        attrs = dict(zip(parameters, values, strict=True))
        case(f"_random_{name}", [], attrs | {"shape": (200, 100)}, distribution=law(*values), returns="float32")
    case(f"_random_{name}_like", [np.ones((40, 50))], attrs, distribution=law(*values), returns="float64")
    arrays = [np.array(values, "float64") for values in parameters.values()]
    attrs = {"shape": (40, 50), "dtype": "float64"}
    case(f"_sample_{name}", arrays, attrs, distribution=law(*(x[:, None, None] for x in arrays)), varied=())
    case(f"_sample_{name}", arrays, check=lambda y, x, *_: np.testing.assert_equal(y.shape, x.shape), varied=())
    if name == "binomial":
        # It has no operator for its density.
        continue

    parameters = [x[:2] for x in arrays]
    samples = law(*(x[:, None] for x in parameters)).ppf(uniform(2, 3, low=0.2, high=0.8))
    is_count = hasattr(law(*parameters), "pmf")

    def log_density(x, *parameters, name=name, law=law, is_count=is_count):
        if name == "gamma":
            parameters = (parameters[0], 1 / parameters[1])
        frozen = law(*(parameter[:, None] for parameter in parameters))
        return frozen.logpmf(x) if is_count else frozen.logpdf(x)

    varied = range(is_count, 1 + len(parameters))
    options = {"varied": varied, "skip": ["aliased"]}
    case(f"_random_pdf_{name}", [samples, *parameters], {"is_log": True}, log_density, **options)
    case(f"_random_pdf_{name}", [samples, *parameters], {}, lambda *x, f=log_density: np.exp(f(*x)), **options)

case("_random_pdf_poisson", [[0.0], [0.0]], expect=[1], varied=(), differs="MXNet gives NaN")
refusal("_random_pdf_normal", [uniform(3, 2), uniform(2), uniform(2)], {}, "do not fit")
case(
    "_random_pdf_dirichlet",
    [np.array([[[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]]] * 2), uniform(2, 3, low=0.5, high=3)],
    {"is_log": True},
    lambda x, alpha: np.array([stats.dirichlet.logpdf(points.T, a) for points, a in zip(x, alpha, strict=True)]),
    varied=[1],
)

case("_random_generalized_negative_binomial", [], {"mu": 3, "alpha": 0, "shape": 2000}, distribution=stats.poisson(3))
case("_random_poisson", [], {"lam": 0, "shape": 3}, np.zeros(3))
case("_random_uniform", [], {"shape": 4000, "dtype": "float16"}, distribution=stats.uniform(), returns="float16")
case(
    "_random_uniform",
    [],
    {"low": 2**23, "high": 2**23 + 2, "shape": 100},
    check=lambda x: np.testing.assert_array_less(x, 2**23 + 2),
    differs="MXNet's samples can round up to high",
)
refusal("_random_normal", [], {"scale": -1, "shape": 2}, "scale is -1")
refusal("_random_gamma", [], {"alpha": 0, "shape": 2}, "alpha is 0")
refusal("_random_negative_binomial", [], {"p": 1.5, "shape": 2}, "p is 1.5")
refusal("_sample_poisson", [[1.0, -2.0]], {}, "lam is -2")
refusal("_sample_normal", [uniform(2), np.ones(3)], {}, "sigma has shape")
refusal("_random_normal_like", [[1, 2]], {}, "floating-point")

case("_random_randint", [], {"low": -3, "high": 4, "shape": 5000}, distribution=stats.randint(-3, 4), returns="int32")
case(
    "_random_randint",
    [],
    {"low": -(2**62), "high": 2**63 - 1, "shape": 5000, "dtype": "int64"},
    distribution=stats.uniform(-(2.0**62), 3 * 2.0**62),
)
refusal("_random_randint", [], {"low": 3, "high": 3, "shape": 1}, "less than high")
refusal("_random_randint", [], {"low": 0, "high": 2**31 + 1, "shape": 1}, "int32 cannot hold")


def is_shuffled(y, x):
    np.testing.assert_array_equal(y[y[:, 0].argsort()], x)
    assert abs(np.corrcoef(x[:, 0], y[:, 0])[0, 1]) < 0.3


case("_shuffle", [np.arange(600).reshape(300, 2)], check=is_shuffled)

CLASSES = stats.binom(4, np.array([[0.3], [0.8]]))
PROBABILITIES = CLASSES.pmf(np.arange(5))
case("_sample_multinomial", [PROBABILITIES], {"shape": 2000}, distribution=CLASSES, returns="int32")
case(
    "_sample_multinomial",
    [PROBABILITIES * 7],
    {"shape": 2000},
    distribution=CLASSES,
    differs="MXNet needs probabilities that sum to one",
)
case("_sample_multinomial", [np.eye(3)], {"dtype": "uint8"}, [0, 1, 2], returns="uint8", varied=())
case(
    "_sample_multinomial",
    [PROBABILITIES],
    {"shape": 6, "get_prob": True},
    check=lambda y, x: np.testing.assert_allclose(y[1], np.log(np.take_along_axis(x, y[0], 1))),
)
refusal("_sample_multinomial", [[0.0, 0.0]], {}, "sum of the probabilities is 0")


def is_zipfian(outputs):
    classes, draws = outputs
    assert all(len(set(row)) == 5 for row in classes) and classes.max() < 20 and draws.min() == 5 < draws.max()
    np.testing.assert_allclose(np.mean(classes[:, 0] < 3), np.log(4) / np.log(21), atol=0.05)


case("_sample_unique_zipfian", [], {"range_max": 20, "shape": (2000, 5)}, check=is_zipfian, returns="int64")
refusal("_sample_unique_zipfian", [], {"range_max": 2, "shape": (1, 3)}, "cannot be drawn")
