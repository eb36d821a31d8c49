"""Every table, the summary and every figure cope with studies that lack most things."""

import numpy as np
import pandas as pd
import pytest
from line_studies import NESTED, Line, estimate_study, line_study, lines

import hierx


class Picky(Line):
    """Fails on some units, and predicts only at the times that were sampled."""

    refused: tuple[str, ...] = ()

    def predict(self, theta, unit):
        if unit.label in self.refused or len(unit) != 15:
            raise hierx.FitError("it is refused.")
        return super().predict(theta, unit)


def picky(*refused):
    return Picky(error="additive", refused=refused)


STUDIES = {
    "one nameless unit": lambda: line_study(lines(1), data={"unit": []}, methods={"fit": {"estimator": "map"}}),
    "no unit fitted": lambda: line_study(lines(2), picky("u0", "u1"), populations={"one": {}}),
    "a unit missing from one method": lambda: line_study(
        lines(6), picky("u0"), methods={"other": {"model": picky("u3")}}, populations={"one": {"method": "other"}}
    ),
    "only a method fitted": lambda: line_study(lines(2), picky("u0", "u1"), methods={"other": {"model": picky()}}),
    "only least squares": lambda: line_study(lines(5), estimator="least_squares"),
    "shared error and no residual": lambda: line_study(
        lines(8),
        Line(error={"kind": "additive", "shared": True}),
        populations={
            "one": {"structure": "student_t", "parameters": {"slope": {"structure": NESTED | {"residual": False}}}},
            "points": {"update": "point_estimates"},
            "kappa": {"parameters": {"kappa": {}, "slope": {"structure": {"kind": "nested", "residual": False}}}},
        },
        sampling={"workers": 1, "pool_ess": 300, "target_ess": 50, "max_sweeps": 300},
    ),
    "no curve, with gaps in a covariate": lambda: estimate_study(
        pd.DataFrame(
            {"id": range(6), "estimate": 1.0, "se": 1.0, "kind": ["a", None] * 3, "x": [1, 2, 3, 4, 5, np.nan]}
        ),
        populations={"one": {}},
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_results_are_written_and_drawn(name, tmp_path):
    results = hierx.run(STUDIES[name](), tmp_path)
    page, stored = (tmp_path / "report.html").read_text(encoding="utf-8"), hierx.load_results(tmp_path)
    assert [line for line in page.splitlines() if "could not be drawn" in line] == []
    assert ("<img" in page) == (name != "no unit fitted")
    assert repr(stored) == repr(results)
    assert stored._repr_html_() == results._repr_html_()
    assert {path.stem for path in tmp_path.glob("*.csv")} == set(results.tables)
