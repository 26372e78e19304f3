"""`gluon.probability` against SciPy and the mathematics, run at once and hybridized."""

import math

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from mxnet.gluon import probability as mgp
from mxnet.gluon.probability import constraint
from scipy import integrate, special, stats


def array(values, dtype="float64"):
    return mx.np.array(values, dtype)


def assert_close(found, expected, tolerance=1e-6):
    found = found.asnumpy() if hasattr(found, "asnumpy") else np.asarray(found)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


class Hybridized(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.hybridize()

    def forward(self, *args):
        return self.function(*args)


def with_logit(kind):
    """The same distribution, from log-odds in place of its last parameter."""
    return lambda *given: kind(*given[:-1], logit=mgp.prob2logit(given[-1]))


SHIFT, SCALE, SHAPE, PROB = [-1.0, 0.5, 2.0], [0.5, 1.0, 3.0], [0.6, 1.0, 5.0], [0.1, 0.5, 0.85]
#: The class, SciPy's form of it, and a batch of each parameter.
CONTINUOUS = {
    "Normal": (mgp.Normal, stats.norm, SHIFT, SCALE),
    "Laplace": (mgp.Laplace, stats.laplace, SHIFT, SCALE),
    "Cauchy": (mgp.Cauchy, stats.cauchy, SHIFT, SCALE),
    "Gumbel": (mgp.Gumbel, stats.gumbel_r, SHIFT, SCALE),
    "StudentT": (mgp.StudentT, stats.t, [1.5, 3.0, 30.0], SHIFT, SCALE),
    "Uniform": (mgp.Uniform, lambda low, high: stats.uniform(low, high - low), SHIFT, SCALE),
    "Exponential": (mgp.Exponential, lambda scale: stats.expon(0, scale), SCALE),
    "HalfNormal": (mgp.HalfNormal, lambda scale: stats.halfnorm(0, scale), SCALE),
    "HalfCauchy": (mgp.HalfCauchy, lambda scale: stats.halfcauchy(0, scale), SCALE),
    "Weibull": (mgp.Weibull, lambda k, scale: stats.weibull_min(k, 0, scale), SHAPE, SCALE),
    "Pareto": (mgp.Pareto, lambda alpha, scale: stats.pareto(alpha, 0, scale), [0.6, 1.5, 5.0], SCALE),
    "Gamma": (mgp.Gamma, lambda k, scale: stats.gamma(k, 0, scale), SHAPE, SCALE),
    "Chi2": (mgp.Chi2, stats.chi2, [1.0, 2.0, 7.0]),
    "FisherSnedecor": (mgp.FisherSnedecor, stats.f, [1.0, 3.0, 7.0], [1.5, 3.0, 9.0]),
    "Beta": (mgp.Beta, stats.beta, SHAPE, SCALE),
}
TRIALS = {
    "Bernoulli": (mgp.Bernoulli, stats.bernoulli, PROB),
    "Binomial": (mgp.Binomial, stats.binom, [3.0, 40.0, 1000.0], PROB),
    "Geometric": (mgp.Geometric, lambda p: stats.geom(p, -1), PROB),
    "NegativeBinomial": (mgp.NegativeBinomial, lambda n, p: stats.nbinom(n, 1 - p), SHAPE, PROB),
}
DISCRETE = TRIALS | {f"{name} from logits": (with_logit(kind), *rest) for name, (kind, *rest) in TRIALS.items()}
DISCRETE["Poisson"] = mgp.Poisson, stats.poisson, [0.3, 4.0, 50.0]
ALL = CONTINUOUS | DISCRETE
WITHOUT_CDF = {"StudentT", "Gamma", "Chi2", "FisherSnedecor", "Beta", *DISCRETE}
QUANTILES = np.array([[0.03], [0.4], [0.5], [0.98]])


def both(name):
    kind, reference, *parameters = ALL[name]
    return kind(*map(array, parameters)), reference(*map(np.array, parameters))


def log_density(reference, x):
    return reference.logpmf(x) if hasattr(reference.dist, "pmf") else reference.logpdf(x)


@pytest.mark.parametrize("name", ALL)
def test_densities_and_moments(name):
    ours, reference = both(name)
    x = np.concatenate([reference.ppf(QUANTILES), [[-5.0] * 3]])
    assert_close(ours.log_prob(array(x)), log_density(reference, x))
    assert_close(ours.mean, reference.mean())
    assert_close(ours.stddev, reference.std())
    if not name.startswith(("Binomial", "NegativeBinomial", "Poisson")):
        assert_close(ours.entropy(), reference.entropy())
    if name not in WITHOUT_CDF:
        assert_close(ours.cdf(array(x)), reference.cdf(x))
        ends = np.concatenate([QUANTILES, [[0.0], [1.0]]])
        assert_close(ours.icdf(array(ends)), reference.ppf(ends))


@pytest.mark.parametrize("name", ALL)
def test_numbers_as_parameters(name):
    kind, reference, *parameters = ALL[name]
    numbers = [values[-1] for values in parameters]
    ours, reference = kind(*numbers), reference(*numbers)
    x = reference.ppf(QUANTILES[:, 0])
    assert_close(ours.log_prob(array(x)), log_density(reference, x))
    assert_close(ours.log_prob(x[1]), log_density(reference, x[1]))
    assert_close(ours.variance, reference.var())
    sample = ours.sample((2, 3))
    assert (ours.sample().shape, ours.sample_n(2).shape, sample.shape, sample.dtype) == ((), (2,), (2, 3), "float32")


@pytest.mark.parametrize("name", ALL)
def test_samples_follow_the_distribution(name):
    kind, _, *parameters = ALL[name]
    reference, count = both(name)[1], 2000
    samples = Hybridized(lambda *given: kind(*given).sample_n(count))(*(array(x, "float32") for x in parameters))
    assert (samples.shape, samples.dtype) == ((count, 3), "float32")
    points = reference.ppf(np.linspace(0.02, 0.98, 25)[:, None])
    shares = (samples.asnumpy()[:, None] <= points).mean(0)
    assert abs(shares - reference.cdf(points)).max() < 2 / math.sqrt(count)


@pytest.mark.parametrize("name", ALL)
def test_the_gradient_of_log_prob(name):
    kind, reference, *parameters = ALL[name]
    x = both(name)[1].ppf(QUANTILES[[0, 1, 3]])
    arrays = [array(values) for values in parameters]
    for parameter in arrays:
        parameter.attach_grad()
    with mx.autograd.record():
        total = Hybridized(lambda x, *given: kind(*given).log_prob(x))(array(x), *arrays)
    total.backward()
    # SciPy has no binomial distribution between whole numbers of trials.
    for varied in range(name.startswith("Binomial"), len(arrays)):
        steps = 1e-6 * np.eye(len(arrays))[varied, :, None]
        up, down = (log_density(reference(*(parameters + sign * steps)), x).sum(0) for sign in (1, -1))
        assert_close(arrays[varied].grad, (up - down) / 2e-6, 1e-4)


@pytest.mark.parametrize("name", [name for name in CONTINUOUS if name not in WITHOUT_CDF])
def test_a_sample_moves_with_its_quantile(name):
    kind, reference, *parameters = ALL[name]
    last = array(parameters[-1])
    last.attach_grad()
    with mx.autograd.record():
        ours = kind(*map(array, parameters[:-1]), last)
        sample = ours.sample()
    sample.backward()
    quantile = both(name)[1].cdf(sample.asnumpy())
    up, down = (
        reference(*map(np.array, parameters[:-1]), np.add(parameters[-1], h)).ppf(quantile) for h in (1e-6, -1e-6)
    )
    assert ours.has_grad
    assert_close(last.grad, (up - down) / 2e-6, 1e-4)


@pytest.mark.parametrize("name", ["Gamma", "Beta", "Chi2", "FisherSnedecor", *TRIALS, "Poisson"])
def test_other_samples_are_constants_of_the_score_function(name):
    kind, _, *parameters = ALL[name]
    last = array(parameters[-1])
    last.attach_grad()
    with mx.autograd.record():
        ours = kind(*map(array, parameters[:-1]), last)
        total = (ours.sample() + last).sum()
    total.backward()
    assert not ours.has_grad
    assert_close(last.grad, np.ones(3))


def test_the_ends_of_the_parameters():
    sure = mgp.Bernoulli(array([0.0, 1.0]))
    assert_close(sure.log_prob(array([[0.0], [1.0]])), [[0, -np.inf], [-np.inf, 0]])
    assert_close(sure.entropy(), [0, 0])
    assert_close(mgp.Bernoulli(logit=array([-200.0, np.inf], "float32")).log_prob(1), [-200, 0])
    assert_close(mgp.Bernoulli(0.2).log_prob(0.25), 0.25 * math.log(0.2) + 0.75 * math.log(0.8))
    assert_close(mgp.Binomial(7, array([0.0, 1.0])).sample(), [0, 7])
    assert_close(mgp.Geometric(1.0).sample(2), [0, 0])
    assert_close(mgp.Categorical(3, array([0.5, 0.0, 0.5])).entropy(), math.log(2))
    assert_close(mgp.Categorical(2, logit=array([-np.inf, 3.0])).log_prob(array([0, 1, 2])), [-np.inf, 0, -np.inf])
    for tiny in mgp.Beta(1e-3, 1e-3), mgp.Dirichlet([1e-3] * 3), mgp.Gamma(1e-3), mgp.RelaxedBernoulli(0.01, 0.5):
        assert np.isfinite(tiny.log_prob(tiny.sample_n(200)).asnumpy()).all()


WEIGHTS = np.array([[0.1, 0.6, 0.3], [0.7, 0.05, 0.25]])
each_form = pytest.mark.parametrize("form", [{"prob": WEIGHTS}, {"logit": np.log(WEIGHTS) + 4}], ids=["prob", "logit"])


@each_form
def test_classes(form):
    number, one_hot = mgp.Categorical(3, **form), mgp.OneHotCategorical(3, **form)
    for ours in number, one_hot:
        assert_close(ours.log_prob(ours.enumerate_support()), np.log(WEIGHTS.T))
        assert_close(ours.entropy(), stats.entropy(WEIGHTS, axis=1))
        assert_close(ours.broadcast_to((4, 2)).prob, np.broadcast_to(WEIGHTS, (4, 2, 3)))
    assert_close(np.eye(3)[number.sample_n(4000).asnumpy()].mean(0), WEIGHTS, 0.03)
    assert_close(one_hot.sample((4000, 2)).mean(0), WEIGHTS, 0.03)
    counts, reference = mgp.Multinomial(3, total_count=array([5, 90]), **form), stats.multinomial([5, 90], WEIGHTS)
    samples = counts.sample_n(2000).asnumpy()
    assert (samples.sum(-1) == [5, 90]).all()
    assert_close(counts.log_prob(samples[:4]), reference.logpmf(samples[:4]))
    mean, variance = reference.mean(), np.diagonal(reference.cov(), 0, 1, 2)
    assert_close(counts.mean, mean)
    assert_close(counts.variance, variance)
    assert_close(samples.mean(0), mean, 0.1)
    assert_close(samples.var(0), variance, 0.1)


@each_form
def test_relaxed_classes(form):
    ours = mgp.RelaxedOneHotCategorical(array([0.5, 2.0]), 3, **form)
    samples, heat = ours.sample_n(4000).asnumpy(), np.array([[0.5], [2.0]])
    assert_close(np.eye(3)[samples.argmax(-1)].mean(0), WEIGHTS, 0.03)
    # The density of Maddison, Mnih and Teh (2017).
    x = samples[:5]
    density = 2 * heat[:, 0] ** 2 * (WEIGHTS * x ** (-heat - 1) / (WEIGHTS * x**-heat).sum(-1, keepdims=True)).prod(-1)
    assert_close(ours.pdf(x), density)


def test_a_relaxed_bernoulli_is_the_sigmoid_of_a_logistic():
    ours, logits = mgp.RelaxedBernoulli(0.7, array(0.3)), stats.logistic(special.logit(0.3) / 0.7, 1 / 0.7)
    x = ours.sample_n(2000).asnumpy()
    assert stats.kstest(special.logit(x), logits.cdf).pvalue > 1e-3
    assert_close(ours.pdf(x[:9]), logits.pdf(special.logit(x[:9])) / (x[:9] * (1 - x[:9])))


def test_dirichlet():
    ours, reference = mgp.Dirichlet(array(SHAPE)), stats.dirichlet(SHAPE)
    samples = ours.sample(3000).asnumpy()
    assert stats.kstest(samples[:, 0], stats.beta(SHAPE[0], sum(SHAPE[1:])).cdf).pvalue > 1e-3
    assert_close(ours.log_prob(samples[:5]), reference.logpdf(samples[:5].T))
    assert_close(ours.mean, reference.mean())
    assert_close(ours.variance, reference.var())
    assert_close(ours.entropy(), reference.entropy())


COV = np.array([[2.0, 1.2, -0.4], [1.2, 1.5, 0.3], [-0.4, 0.3, 1.0]])
MATRICES = {"cov": COV, "precision": np.linalg.inv(COV), "scale_tril": np.linalg.cholesky(COV)}


@pytest.mark.parametrize("form", MATRICES)
def test_multivariate_normal(form):
    ours = mgp.MultivariateNormal(array([SHIFT, SCALE]), **{form: array(MATRICES[form])}, validate_args=True)
    reference = stats.multivariate_normal(SCALE, COV)
    samples = ours.sample_n(6000).asnumpy()[:, 1]
    assert_close(np.cov(samples.T), COV, 0.07)
    assert_close(samples.mean(0), SCALE, 0.07)
    assert_close(ours.log_prob(samples[:4, None])[:, 1], reference.logpdf(samples[:4]))
    assert_close(ours.entropy(), reference.entropy())
    assert_close(ours.variance, [COV.diagonal()] * 2)
    for name, matrix in MATRICES.items():
        assert_close(getattr(ours, name), matrix)
    distance = np.subtract(SCALE, SHIFT)
    expected = (COV.trace() / 4 + distance @ distance / 4 - 3 + 3 * math.log(4) - np.linalg.slogdet(COV)[1]) / 2
    assert_close(mgp.kl_divergence(ours, mgp.MultivariateNormal(array(SHIFT), 4 * np.eye(3)))[1], expected)


FIRST = {"Uniform": (0.5, 1.5), "Binomial": (9, 0.3), "Pareto": (3, 2), "Beta": (2, 3), "Gamma": (2.5, 0.7)}
SECOND = {"Uniform": (0, 3), "Binomial": (9, 0.6), "Pareto": (1.5, 1), "Beta": (0.5, 4), "Gamma": (1.5, 2)}
SAME = [name for name in ALL if not name.startswith(("Stu", "HalfC", "Wei", "Fis", "Neg")) and "logits" not in name]
PAIRS = [
    *((name, name) for name in SAME),
    *((name, "Normal") for name in ("Uniform", "Exponential", "Gamma", "Beta", "Laplace", "Gumbel")),
    *[("Uniform", "Gumbel"), ("Exponential", "Gumbel"), ("Exponential", "Gamma"), ("Chi2", "Gamma")],
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_divergence_is_its_integral(first, second):
    def made(name, special_cases, column):
        kind, reference, *parameters = ALL[name]
        numbers = special_cases.get(name) or [values[column] for values in parameters]
        return kind(*map(array, numbers)), reference(*numbers)

    (p, of_p), (q, of_q) = made(first, FIRST, 1), made(second, SECOND, 2)
    if first in DISCRETE:
        x = np.arange(of_p.ppf(1 - 1e-12) + 1)
        expected = (of_p.pmf(x) * (of_p.logpmf(x) - of_q.logpmf(x))).sum()
    else:
        # Pieces end where either density may have a corner.
        ends = np.unique([0, 0.5, of_p.cdf(of_q.median()), 1]).clip(1e-12, 1 - 1e-12)
        expected = integrate.tanhsinh(
            lambda u: of_p.logpdf(of_p.ppf(u)) - of_q.logpdf(of_p.ppf(u)), ends[:-1], ends[1:]
        )
        expected = expected.integral.sum()
    assert_close(mgp.kl_divergence(p, q), expected, 1e-5)


def test_other_divergences():
    for kind in mgp.Categorical, mgp.OneHotCategorical:
        found = mgp.kl_divergence(kind(3, WEIGHTS), kind(3, logit=np.log(WEIGHTS[::-1]) - 1))
        assert_close(found, stats.entropy(WEIGHTS, WEIGHTS[::-1], axis=1))
    p, q = mgp.Dirichlet(array([2.0, 3.0])), mgp.Dirichlet(array([0.5, 4.0]))
    expected = stats.beta(2, 3).expect(lambda x: stats.beta.logpdf(x, 2, 3) - stats.beta.logpdf(x, 0.5, 4))
    assert_close(mgp.kl_divergence(p, q), expected)
    assert_close(mgp.empirical_kl(p, q, 5000), expected, 0.05)
    for narrow, wide in (mgp.Uniform(0, 1), mgp.Uniform(0, 2)), (mgp.Binomial(2, 0.5), mgp.Binomial(3, 0.5)):
        assert mgp.kl_divergence(wide, narrow) == math.inf
    with pytest.raises(ValueError, match="more trials"):
        mgp.kl_divergence(narrow, wide)


def test_a_rule_of_the_users_own_comes_before_that_of_a_base_class():
    class Wide(mgp.Normal):
        pass

    assert mgp.kl_divergence(Wide(1, 1), Wide(0, 1)) == 0.5
    mgp.register_kl(Wide, mgp.Normal)(lambda p, q: 7)
    assert mgp.kl_divergence(Wide(1, 1), Wide(0, 1)) == 7
    with pytest.raises(NotImplementedError, match="Normal from Beta"):
        mgp.kl_divergence(mgp.Normal(), mgp.Beta(1, 1))


def test_independent_sums_over_the_event():
    ours = mgp.Independent(mgp.Normal(array([SHIFT, SCALE]), 2), 1)
    assert_close(ours.log_prob(array(PROB)), stats.norm([SHIFT, SCALE], 2).logpdf(PROB).sum(1))
    assert_close(ours.entropy(), [3 * stats.norm(0, 2).entropy()] * 2)
    assert_close(mgp.kl_divergence(ours, mgp.Independent(mgp.Normal(0, 2), 1)), np.square([SHIFT, SCALE]).sum(1) / 8)
    assert ours.broadcast_to((5, 2)).sample().shape == (5, 2, 3)


@pytest.mark.parametrize(
    ("base", "transforms", "reference"),
    [
        (mgp.Normal(), [mgp.AffineTransform(1, 0.5), mgp.ExpTransform()], stats.lognorm(0.5, scale=math.e)),
        (mgp.Gumbel(), mgp.AffineTransform(2, -3), stats.gumbel_l(2, 3)),
        (mgp.Exponential(), mgp.PowerTransform(-0.5), stats.invweibull(2)),
        (
            mgp.Uniform(),
            mgp.ComposeTransform([mgp.SigmoidTransform().inv, mgp.AffineTransform(1, 2)]),
            stats.logistic(1, 2),
        ),
        (mgp.Normal(), mgp.biject_to(constraint.Interval(2, 5)), stats.johnsonsb(0, 1, 2, 3)),
    ],
)
def test_transformed_distributions(base, transforms, reference):
    ours, x = mgp.TransformedDistribution(base, transforms), reference.ppf(QUANTILES)
    assert_close(Hybridized(ours.log_prob)(array(x)), reference.logpdf(x))
    assert_close(ours.cdf(array(x)), QUANTILES)
    assert_close(ours.icdf(array(QUANTILES)), x)
    assert stats.kstest(ours.sample(1000).asnumpy(), reference.cdf).pvalue > 1e-3


def test_a_flow_with_parameters_learns_its_scale():
    class Stretch(mgp.TransformBlock):
        event_dim = 1

        def __init__(self):
            super().__init__()
            self.log_scale = mx.gluon.Parameter("log_scale", shape=(3,), init="zeros")

        def _forward_compute(self, x):
            return x * mx.np.exp(self.log_scale.data())

        def _inverse_compute(self, y):
            return y / mx.np.exp(self.log_scale.data())

        def log_det_jacobian(self, x, y):
            return self.log_scale.data().sum()

    with mx.np_array(), mx.np_shape():
        flow = Stretch()
        flow.initialize()
        trainer = mx.gluon.Trainer(flow.collect_params(), "sgd", {"learning_rate": 0.2})
        data = array([SCALE, np.negative(SCALE)], "float32")
        for _ in range(40):
            with mx.autograd.record():
                loss = -mgp.TransformedDistribution(mgp.Normal(), flow).log_prob(data)
            loss.backward()
            trainer.step(2)
        assert_close(flow(mx.np.ones(3)), SCALE, 1e-3)


LOWER = [[1.0, 0], [2, 3]]


@pytest.mark.parametrize(
    ("limit", "inside", "outside"),
    [
        (constraint.Real(), [-np.inf, 1], [0, np.nan]),
        (constraint.Boolean(), [0, 1], [0.5]),
        (constraint.Interval(1, 2), [1, 2], [2.5]),
        (constraint.OpenInterval(1, 2), [1.5], [1]),
        (constraint.HalfOpenInterval(1, [2, 3]), [1, 2], [2, 2]),
        (constraint.IntegerInterval(1, 3), [1, 3], [1.5]),
        (constraint.IntegerLessThan(3), [-4, 2], [3]),
        (constraint.LessThanEq(3), [3], [4]),
        (constraint.Positive(), [1e-30], [0]),
        (constraint.NonNegativeInteger(), [0, 5], [-1]),
        (constraint.Simplex(), WEIGHTS, [1.5, -0.5]),
        (constraint.LowerTriangular(), np.negative(LOWER), np.transpose(LOWER)),
        (constraint.LowerCholesky(), [LOWER] * 3, np.negative(LOWER)),
        (constraint.PositiveDefinite(), [COV] * 2, [[1, 2], [2, 1]]),
        (constraint.PositiveDefinite(), COV, LOWER),
        (constraint.Cat([constraint.Boolean(), constraint.Positive()], -1, [2, 1]), [[0, 1, 5]], [[0, 5, 1]]),
        (constraint.Stack([constraint.Simplex(), constraint.Positive()]), [[0, 1], [2, 3]], [[2, 3], [1, 1]]),
    ],
)
def test_constraints(limit, inside, outside):
    for check in limit.check, Hybridized(limit.check):
        assert_close(check(array(inside)), inside)
        with pytest.raises(ValueError, match="needs to be"):
            check(array(outside)).asnumpy()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: mgp.Normal(0, -1, validate_args=True), "scale of Normal needs to be above 0"),
        (lambda: mgp.Gamma(array([1, -1]), validate_args=True).mean.asnumpy(), "shape of Gamma"),
        (lambda: mgp.Poisson(2, validate_args=True).log_prob(array(0.5)).asnumpy(), "value of Poisson .* whole number"),
        (lambda: mgp.Uniform(2, 1, validate_args=True), "above low"),
        (lambda: mgp.Bernoulli(0.5, 0.0), "exactly one of prob, logit"),
        (lambda: mgp.Categorical(4, WEIGHTS), r"num_events is 4, .* \(2, 3\)"),
        (lambda: mgp.Dirichlet(1.0), "needs to be a vector"),
        (lambda: mgp.MultivariateNormal([0.0, 0.0], COV), "vectors of length 2"),
    ],
)
def test_mistakes_name_their_cause(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


class Sampling(mgp.StochasticBlock):
    @mgp.StochasticBlock.collectLoss
    def forward(self, mean):
        posterior = mgp.Normal(mean, 1)
        self.add_loss(mgp.kl_divergence(posterior, mgp.Normal()).sum(1))
        return posterior.sample()


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_stochastic_block_reports_the_losses_of_each_call(hybrid):
    net = mgp.StochasticSequential()
    net.add(nn.Identity(), Sampling())
    net.hybridize(hybrid)
    for factor in 1, 2:
        mean = array(factor * WEIGHTS)
        mean.attach_grad()
        with mx.autograd.record():
            sample = net(mean)
            [[divergence]] = net.losses
            total = sample.sum() + divergence.sum()
        total.backward()
        assert_close(divergence, ((factor * WEIGHTS) ** 2).sum(1) / 2)
        assert_close(mean.grad, 1 + factor * WEIGHTS)


def test_an_exported_block_has_its_losses_as_outputs_and_takes_any_batch(tmp_path):
    net = Sampling()
    net.hybridize()
    net(mx.np.ones((2, 3)))
    graph, _ = net.export(tmp_path / "net")
    with mx.np_shape():
        sample, divergence = mx.gluon.SymbolBlock.imports(graph, "data")(mx.np.ones((5, 3)))
    assert len(np.unique(sample.asnumpy())) == 15
    assert_close(divergence, [1.5] * 5)


def test_a_stochastic_block_needs_its_decorator():
    class Forgetful(mgp.StochasticBlock):
        def forward(self, x):
            return x, x

    with pytest.raises(ValueError, match="collectLoss"):
        Forgetful()(mx.np.ones(2))
