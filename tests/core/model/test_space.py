import numpy as np
import pytest

import hierx
from hierx.core.model.space import Space
from hierx.plugins.priors import FlatThenExponential


@pytest.mark.parametrize(
    ("prior", "scale", "tolerance"),
    [
        (hierx.Normal(mean=3, sd=100), "identity", 1e-9),
        (hierx.Uniform(low=-2, high=5), "identity", 1e-9),
        (hierx.Uniform(low=0, high=0.25), "log", 1e-9),
        (hierx.Uniform(low=0, high=1), "logit", 1e-6),
        (hierx.LogUniform(low=1e-4, high=50), "log", 1e-9),
        (hierx.LogNormal(median=2, sd=3), "log", 1e-9),
        (hierx.LogitNormal(sd=2), "logit", 1e-6),
        (hierx.HalfNormal(scale=2), "log", 1e-5),
        (hierx.HalfCauchy(scale=2), "log", 1e-5),
        (hierx.Exponential(scale=2), "identity", 1e-9),
        (FlatThenExponential(knee=2e-4, scale=1e-4), "log", 5e-3),
    ],
)
def test_tables_match_the_priors_on_the_z_scale(prior, scale, tolerance):
    parameter = hierx.Parameter("x", prior, scale)
    space = Space([parameter])
    z = space.sample(4000, np.random.default_rng(1))
    theta, log_prior = space.decode(z[None], np.ones(1))
    step = 1e-4
    jacobian = (parameter.natural(z[0] + step) - parameter.natural(z[0] - step)) / (2 * step)
    np.testing.assert_allclose(theta[0, 0], parameter.natural(z[0]), rtol=1e-12)
    np.testing.assert_allclose(log_prior[0], prior.log_density(theta[0, 0]) + np.log(jacobian), atol=tolerance + 1e-7)


def test_tails_extend_and_bounds_hold():
    space = Space(
        [hierx.Parameter("x", hierx.Normal(sd=1), "identity"), hierx.Parameter("y", hierx.Uniform(low=0, high=1))]
    )
    z = np.array([[40, -40, 0, 0, np.nan, 0, 0, 0], [-1, -200, 0.01, np.nan, -1, -1, -1, -1]], dtype=float)
    expected = np.array([-801, -1000, -np.inf, -np.inf, -np.inf, -1, -1, -1]) - 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(space.decode(z[None], np.ones(2))[1][0], expected, rtol=1e-9)


def test_a_prior_outside_its_parameters_range_is_refused():
    with pytest.raises(hierx.InputError, match="normal prior of 'cl'"):
        Space([hierx.Parameter("cl", hierx.Normal(sd=1))])
