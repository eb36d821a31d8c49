"""A slip in a plugin that was never checked is named in a run, and gives no numbers."""

from typing import Literal

import pandas as pd
import pytest

import hierx
from hierx import InputError, LogNormal, Parameter

LEVEL = Parameter("level", LogNormal(median=5, sd=1))


class OneColumn(hierx.CurveModel):
    kind: Literal["one_column"] = "one_column"

    def parameters(self):
        return [LEVEL]

    def predict(self, theta, unit):
        return theta[:, [0]]


class NotSummed(hierx.LikelihoodModel):
    kind: Literal["not_summed"] = "not_summed"

    def parameters(self):
        return [LEVEL]

    def log_likelihood(self, theta, unit):
        return -((theta - unit.values) ** 2)


@pytest.mark.parametrize("model", [OneColumn(), NotSummed()], ids=lambda model: model.kind)
def test_a_result_of_the_wrong_shape(model):
    table = pd.DataFrame({"id": 1, "time": [1, 2, 3], "dv": [4.0, 5, 6]})
    with pytest.raises(InputError, match=rf"`{type(model).__name__}\.\w+` gave the shape"):
        hierx.run({"data": {"unit": ["id"], "observations": table}, "model": model, "sampling": {"workers": 1}})


def test_a_name_without_its_comma():
    with pytest.raises(InputError, match=r'Write \("exposure",\)'):
        hierx.Needs(columns="exposure")


def test_an_unknown_scale():
    with pytest.raises(InputError, match=r"'linear'\. Choose from: identity, log, logit"):
        Parameter("level", LEVEL.prior, "linear")
