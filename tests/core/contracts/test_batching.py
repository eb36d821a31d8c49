"""A plain NumPy model gives the same results whether or not its units can be stacked into one call."""

import numpy as np
import pytest

import hierx
from hierx import Dose, Unit

RNG = np.random.default_rng(1)
UNITS = [
    Unit.of(
        np.sort(RNG.uniform(0, 9, size)), RNG.normal(size=size), [Dose(RNG.random(), RNG.random())], constants={"w": w}
    )
    for w, size in enumerate([3, 8, 3, 3, 8, 8, 5, 3, 8], start=1)
]
STACKED = {
    "broadcast": lambda a, b, unit: unit.doses[0].amount * np.exp(-a[:, None] * unit.times) + b[:, None],
    "outer": lambda a, b, unit: np.outer(a / unit.constants["w"], unit.times - unit.doses[0].time),
    "where": lambda a, b, unit: np.where(unit.times > 4, a[:, None], b[:, None] * unit.values[None, :]),
    "constant": lambda a, b, unit: a[:, None] * unit.constants["w"] ** 0.75 + 0 * unit.times,
}
APART = {
    # The cap is seldom reached, so comparing results would not show that the units had been mixed up.
    "maximum": lambda a, b, unit: np.minimum(a[:, None] ** 8, unit.times.max()) + 0 * unit.times,
    "index": lambda a, b, unit: a[:, None] * (unit.times - unit.times[0]),
    "branch": lambda a, b, unit: a[:, None] * unit.times if unit.constants["w"] > 4 else b[:, None] + unit.times,
    "cumulative": lambda a, b, unit: a[:, None] * np.cumsum(unit.values),
}


class Formula(hierx.CurveModel):
    kind: str = "formula"
    name: str

    def parameters(self):
        return [hierx.Parameter(name, hierx.LogNormal(median=1, sd=1)) for name in "ab"]

    def predict(self, theta, unit):
        CALLS.append(unit.key)
        return (STACKED | APART)[self.name](*theta.T, unit)


CALLS = []


@pytest.mark.parametrize("name", STACKED | APART)
def test_stacking_changes_no_result(name):
    model = Formula(name=name)
    batch = model.bind(UNITS)
    for high, n_rows in ((1, 8), (3, 16), (3, 8)):
        theta = RNG.uniform(0.1, high, (len(UNITS), 2, n_rows))
        expected = np.vstack([model.predict(rows.T, unit).T for rows, unit in zip(theta, UNITS, strict=True)])
        CALLS.clear()
        np.testing.assert_allclose(batch(theta), expected, rtol=1e-12)
    assert len(CALLS) == (3 if name in STACKED else len(UNITS))
