import numpy as np
import pytest
from pydantic import ValidationError
from scipy import integrate, stats

from hierx.plugins import priors

TWINS = [
    (priors.Normal(mean=2, sd=3), stats.norm(2, 3)),
    (priors.Uniform(low=-1, high=4), stats.uniform(-1, 5)),
    (priors.LogUniform(low=0.1, high=50), stats.loguniform(0.1, 50)),
    (priors.LogNormal(median=4, sd=0.7), stats.lognorm(0.7, scale=4)),
    (priors.LogitNormal(median=0.2, sd=2), stats.johnsonsb(np.log(4) / 2, 1 / 2)),
    (priors.HalfNormal(scale=2), stats.halfnorm(scale=2)),
    (priors.HalfCauchy(scale=2), stats.halfcauchy(scale=2)),
    (priors.Exponential(scale=2), stats.expon(scale=2)),
]


@pytest.mark.parametrize(("prior", "twin"), TWINS, ids=[prior.kind for prior, _ in TWINS])
def test_priors_match_scipy(prior, twin):
    probability = np.array([0, 1e-6, 0.1, 0.5, 0.9, 1 - 1e-6, 1])
    assert prior.quantile(probability) == pytest.approx(twin.ppf(probability))
    values = np.array([-20, -0.5, 0.05, 0.3, 0.99, 3, 60])
    assert prior.log_density(values) == pytest.approx(twin.logpdf(values))


def test_flat_then_exponential_has_the_published_mean():
    prior = priors.FlatThenExponential(knee=2e-4, scale=1e-4)
    mean, _ = integrate.quad(lambda x: x * np.exp(prior.log_density(np.array(x))), 0, 5e-3, points=[2e-4])
    assert mean == pytest.approx(1.67e-4, abs=0.005e-4)
    assert prior.quantile(np.array([0, 2 / 3, 1])) == pytest.approx([0, 2e-4, np.inf])


@pytest.mark.parametrize(
    ("prior", "settings"),
    [
        (priors.Uniform, {"low": 0, "high": np.inf}),
        (priors.Uniform, {"low": 1, "high": 1}),
        (priors.LogUniform, {"low": 0, "high": 1}),
        (priors.Normal, {"sd": 0}),
        (priors.Normal, {"mean": np.nan, "sd": 1}),
        (priors.HalfCauchy, {"scale": np.inf}),
    ],
)
def test_improper_priors_are_refused(prior, settings):
    with pytest.raises(ValidationError):
        prior(**settings)
