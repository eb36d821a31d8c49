"""Checks for population structures. The example is `table`, with one row for each unit, and `parameters`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hierx.core.contracts.structure import Conditional, PopulationStructure, Residuals
from hierx.core.numerics.arrays import FloatArray
from hierx.testing.common import (
    Calls,
    Check,
    general_checks,
    require,
    require_order_free,
    require_same_distribution,
    require_shape,
    seeded,
)

N_UNITS = 5  # few, so that the latent variables cross their whole prior in few sweeps
N_CHAINS = 2000
N_SWEEPS = 200


class _Latent(NamedTuple):
    """A Conditional with everything broadcast."""

    offset: FloatArray  # [unit, parameter, chain]
    precision: FloatArray
    root: FloatArray  # [chain, parameter, parameter]: the Cholesky factor of the correlation
    report: dict[tuple[str, str], FloatArray]

    def sample(self, sd: FloatArray, rng: np.random.Generator) -> FloatArray:
        noise = np.einsum("cij,ujc->uic", self.root, rng.normal(size=self.offset.shape))
        return self.offset + sd * noise / np.sqrt(self.precision)

    def summaries(self, values: FloatArray, sd: FloatArray) -> dict[str, FloatArray]:
        """Numbers for each chain that describe the latent variables, and how well they fit these residuals."""
        white = np.linalg.solve(self.root, ((values - self.offset) * np.sqrt(self.precision) / sd).T)
        return {
            **{f"the term {key}": draws for key, draws in self.report.items()},
            "the first unit's offset": self.offset[0, 0],
            "the offsets' spread": np.ptp(self.offset[:, -1], axis=0),
            "the first unit's precision": self.precision[0, 0],
            "the mean log precision": np.log(self.precision).mean(axis=(0, 1)),
            "the correlation": self.root[:, -1, 0],
            "the standardised residuals' sum of squares": np.square(white).sum(axis=(1, 2)),
        }


def _latent(conditional: Conditional, n_parameters: int, n_chains: int, name: str) -> _Latent:
    shape, square = (N_UNITS, n_parameters, n_chains), (n_chains, n_parameters, n_parameters)
    try:
        offset, precision = (np.broadcast_to(each, shape) for each in (conditional.offset, conditional.precision))
    except ValueError:
        raise AssertionError(f"`offset` and `precision` from `{name}` must broadcast to {shape}.") from None
    require(np.isfinite(offset), f"`{name}` gave an offset that is not finite.")
    require((precision > 0) & (precision < np.inf), f"`{name}` gave a precision that is not positive and finite.")
    root: FloatArray = np.broadcast_to(np.eye(n_parameters), square)
    if (correlation := conditional.correlation) is not None:
        require_shape(correlation, square, f"`correlation` from `{name}`")
        require(
            np.allclose(correlation, correlation.mT)
            and np.allclose(correlation.diagonal(axis1=1, axis2=2), 1)
            and np.linalg.eigvalsh(correlation).min() > 0,
            f"`correlation` from `{name}` must be symmetric and positive definite, with ones on its diagonal.",
        )
        root = np.linalg.cholesky(correlation)
    for key, draws in conditional.report.items():
        require_shape(draws, (n_chains,), f"the term {key} from `{name}`")
    return _Latent(offset, precision, root, dict(conditional.report))


def _example(
    structure: PopulationStructure, table: pd.DataFrame | None = None, parameters: tuple[str, ...] = ("cl", "v", "ka")
) -> tuple[pd.DataFrame, Residuals]:
    rng = seeded()
    if table is None:
        table = pd.DataFrame({name: rng.choice(list("abc"), 30) for name in structure.columns()}, index=range(30))
    values = rng.normal(size=(N_UNITS, len(parameters), 8))
    return table.copy(), Residuals(tuple(parameters), values, rng.uniform(0.5, 2, values.shape[1:]))


def _calls(structure: PopulationStructure, **example: Any) -> Calls:
    table, residuals = _example(structure, **example)
    previous = structure.update(_example(structure, **example)[1], None, seeded())
    return {
        "groups": (type(structure).groups, table),
        "update": (type(structure).update, residuals, previous, seeded()),
        "draw": (type(structure).draw, residuals.parameters, N_UNITS, {}, seeded()),
    }


def puts_each_unit_in_a_group(structure: PopulationStructure, **example: Any) -> None:
    table, _ = _example(structure, **example)
    try:
        groups = structure.groups(table[list(structure.columns())])
    except KeyError as error:
        raise AssertionError(f"`groups` reads the column {error}. List it in `columns`.") from error
    for level, group in groups.items():
        require_shape(group, (len(table),), f"the level {level!r}")
        require(group.dtype.kind in "iu" and group.min() >= 0, f"the groups of {level!r} must be integers from 0.")
        require(level != "residual", "no level can be named 'residual', since `sd_residual` is the units' own SD.")


def groups_ignore_the_order_of_units(structure: PopulationStructure, **example: Any) -> None:
    """Groups may be numbered in any way, so each is named here by the first of its units."""
    table, _ = _example(structure, **example)

    def first_members(rows: pd.DataFrame) -> dict[str, Any]:
        groups = structure.groups(rows[table.columns])
        return {level: rows["_unit"].groupby(group).transform("min").to_numpy() for level, group in groups.items()}

    require_order_free(first_members, table.assign(_unit=np.arange(len(table))), "the grouping")


def conditionals_are_well_formed(structure: PopulationStructure, **example: Any) -> None:
    _, residuals = _example(structure, **example)
    rng, names = seeded(), residuals.parameters
    first = structure.update(residuals, None, rng)
    for updated in (first, structure.update(residuals, first, rng)):
        terms = _latent(updated, len(names), residuals.sd.shape[1], "update").report.keys()
        require(all(parameter in names for parameter, _ in terms), f"a term's parameter is not one of {names}.")
    drawn = _latent(structure.draw(names, N_UNITS, {}, rng), len(names), 1, "draw").report.keys()
    require(drawn == terms, f"`update` reports {list(terms)}, but `draw` reports {list(drawn)}.")


def draw_keeps_known_terms(structure: PopulationStructure, **example: Any) -> None:
    rng, names = seeded(), _example(structure, **example)[1].parameters
    known = {key: float(draws[0]) for key, draws in structure.draw(names, N_UNITS, {}, rng).report.items()}
    for key, draws in structure.draw(names, N_UNITS, known, rng).report.items():
        require(np.isclose(draws, known[key]), f"`draw` ignores the value of {key} in `known`.")


def update_leaves_its_target_intact(structure: PopulationStructure, **example: Any) -> None:
    """Alternating new residuals with `update` must reach the joint distribution that `draw` gives (Geweke, 2004)."""
    if all(getattr(type(structure), name) is getattr(PopulationStructure, name) for name in ("update", "draw")):
        return
    rng, names = seeded(), _example(structure, **example)[1].parameters
    draws = [_latent(structure.draw(names, N_UNITS, {}, rng), len(names), 1, "draw") for _ in range(N_CHAINS)]
    prior = _Latent(
        np.concatenate([each.offset for each in draws], axis=2),
        np.concatenate([each.precision for each in draws], axis=2),
        np.concatenate([each.root for each in draws]),
        {key: np.concatenate([each.report[key] for each in draws]) for key in draws[0].report},
    )
    # SDs near the offsets' size make the residuals informative. They differ by chain, to expose leaks between chains.
    size = np.quantile(np.abs(prior.offset), 0.9, axis=(0, 2))
    sd = np.where(size > 0, size, 1.0)[:, None] * np.exp(rng.uniform(-1, 1, (len(names), N_CHAINS)))
    expected = prior.summaries(prior.sample(sd, rng), sd)
    latent, conditional = prior, None
    for _ in range(N_SWEEPS):
        values = latent.sample(sd, rng)
        conditional = structure.update(Residuals(names, values.copy(), sd.copy()), conditional, rng)
        latent = _latent(conditional, len(names), N_CHAINS, "update")
    for name, found in latent.summaries(values, sd).items():
        require(name in expected, f"`draw` does not report {name}.")
        require_same_distribution(
            found,
            expected[name],
            f"{name} is distributed differently under `update` and under `draw`. Either they assume different "
            "priors, or `update` has the wrong conditional, mixes chains up or hardly moves.",
        )


def structure_checks() -> list[Check]:
    return [
        puts_each_unit_in_a_group,
        groups_ignore_the_order_of_units,
        conditionals_are_well_formed,
        draw_keeps_known_terms,
        update_leaves_its_target_intact,
        *general_checks(_calls),
    ]
