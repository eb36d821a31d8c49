"""The short summary that a run prints. Its length does not grow with the number of units."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from hierx.core.messages import counted
from hierx.core.results.record import Record
from hierx.report.display import NOTABLE, Display, Text, number, printable, spread

WIDTH = 110
IN_FULL = 2  # up to this many populations get a table each, and more get a line each
MOST_ROWS, MOST_FINDINGS = 12, 8


def summary(results: Record) -> str:
    shown = Display(results)
    brief = len(shown.populations) > IN_FULL
    # The overview holds the same facts as these populations' notes.
    covered = tuple(f"Population {name!r}: " for name in shown.populations if brief)
    texts = shown.findings
    blocks = [
        [*_read(shown), *_findings([text for text in texts["note"] if not text.startswith(covered)], "")],
        *(_each_briefly(shown) if brief else _each_in_full(shown)),
        _units_alone(shown),
        _overview(shown, repairs=brief),
        _findings(texts["result"], ""),
        _titled("REMARKS on the model and the data", _findings(texts["remark"], "  * ")),
        _titled("PROBLEMS: these results failed a check", _findings(texts["problem"], "  ! ")),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _titled(title: str, lines: list[str]) -> list[str]:
    return [printable(title), *lines] if lines else []


def _findings(texts: Sequence[str], mark: str) -> list[str]:
    if len(texts) > MOST_FINDINGS + 1:
        texts = [*texts[:MOST_FINDINGS], f"{len(texts) - MOST_FINDINGS:,} more are in the report."]
    options = {"break_long_words": False, "break_on_hyphens": False}
    return [
        line
        for text in texts
        for line in textwrap.wrap(printable(text), WIDTH, initial_indent=mark, subsequent_indent="    ", **options)  # type: ignore[arg-type]
    ]


def _table(table: Text) -> list[str]:
    """Aligned columns. Those that do not fit follow in a further block, beside the first column again."""
    if not table.rows:
        return []
    columns = [
        [printable(cell, 48) for cell in column] for column in zip(table.header, *table.rows[:MOST_ROWS], strict=True)
    ]
    first, *others = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    blocks = [[f"  {cell}" for cell in first]]
    for position, column in enumerate(others):
        if position and len(blocks[-1][0]) + 2 + len(column[0]) > WIDTH + 10:
            blocks.append([f"  {cell}" for cell in first])
        blocks[-1] = [f"{line}  {cell}" for line, cell in zip(blocks[-1], column, strict=True)]
    more = [f"  and {len(table.rows) - MOST_ROWS:,} more"] * (len(table.rows) > MOST_ROWS)
    return [line.rstrip() for block in blocks for line in block] + more


def _read(shown: Display) -> list[str]:
    return [
        f"{counted(row['units'], 'unit')}, {counted(row['observations'], 'observation')}."
        for row in shown.rows("analyses")[:1]
    ]


def _each_in_full(shown: Display) -> Iterator[list[str]]:
    for name in shown.populations:
        yield _titled(
            f"Population {name!r}: medians and 95% intervals",
            _table(shown.parameters(name)) + _table(shown.effects(name)),
        )


def _each_briefly(shown: Display) -> Iterator[list[str]]:
    cells: dict[str, dict[str, str]] = {}  # by column, then population
    levels = {}
    for name in shown.populations:
        quantities = shown.quantities(name)
        levels[name] = shown.parameters(name).header[2:]
        for parameter, quantity in quantities.items():
            if rows := shown.rows("parameters", population=name, parameter=parameter):
                sds = {row["term"].removeprefix("sd_"): spread(row, quantity, brief=True) for row in rows[1:]}
                spreads = f" ±{'/'.join(sds.get(level, '–') for level in levels[name])}" if sds else ""
                cells.setdefault(quantity.label, {})[name] = number(rows[0]["q50"] / quantity.factor) + spreads
    lines = [[name, *(column.get(name, "–") for column in cells.values())] for name in shown.populations]
    by_levels: dict[str, list[str]] = {}
    for name, own in levels.items():
        by_levels.setdefault("/".join(own) or "none", []).append(name)
    key = "; ".join(f"{own} in {', '.join(names)}" for own, names in by_levels.items())
    table = _table(Text(["population", *cells], lines))
    yield _titled("Typical values ± the SD or CV at each level", table + _findings([f"Levels: {key}."], "  "))

    notable: dict[tuple[str, str], dict[str, float]] = {}
    for row in shown.rows("inclusion"):
        notable.setdefault((row["parameter"], row["covariate"]), {})[row["population"]] = row["probability"]
    selecting = list(dict.fromkeys(row["population"] for row in shown.rows("inclusion")))
    lines = [
        [f"{covariate} on {parameter}", *(f"{chances[name]:.2f}" if name in chances else "–" for name in selecting)]
        for (parameter, covariate), chances in sorted(notable.items(), key=lambda item: -max(item[1].values()))
        if max(chances.values()) > NOTABLE
    ]
    if selecting:
        table = _table(Text(["covariate", *selecting], lines))
        yield _titled(f"Covariates with an inclusion probability above {NOTABLE}", table or ["  none"])


def _units_alone(shown: Display) -> list[str]:
    """With no population, the units themselves are the answer."""
    if shown.populations or not shown.methods:
        return []
    if len(shown.methods) == 1 and shown.analyses[shown.methods[0]]["units"] <= MOST_ROWS:
        table = shown.individuals(shown.methods[0], MOST_ROWS)
        return _titled("Estimates and 95% intervals", _table(Text(table.header[:-1], [row[:-1] for row in table.rows])))
    units, cells = shown.results.tables["individuals"], dict[str, dict[str, str]]()
    for name in shown.methods:
        for quantity in shown.quantities(name, "main").values():
            values = units.loc[units["analysis"] == name, quantity.name].to_numpy() / quantity.factor
            ends = f" ({number(values.min())} to {number(values.max())})" if values.size > 1 else ""
            cells.setdefault(quantity.label, {})[name] = number(float(np.median(values))) + ends
    rows = [[name, *(column.get(name, "–") for column in cells.values())] for name in shown.methods]
    return _titled("The units' estimates: median and range", _table(Text(["analysis", *cells], rows)))


def _overview(shown: Display, repairs: bool) -> list[str]:
    ranking = {row["population"]: row for row in shown.rows("ranking")}
    if not (ranking or repairs):
        return []
    rows = []
    for name in shown.ranked:
        cells, fit, score = [name], shown.analyses[name], ranking.get(name)
        if score:
            cells += [f"{score['elpd']:.1f}", f"{score['difference']:.1f} ± {score['se_difference']:.1f}"]
        elif ranking:
            cells += ["–", "–"]
        if repairs:
            done = [f"more draws for {fit['more_draws']:,}"] * bool(fit["more_draws"])
            done += [f"exact moves for {fit['exact']:,}"] * bool(fit["exact"])
            cells += [", ".join(done) or "none", f"{fit['seconds']:.1f}{' (reused)' * fit['reused']}"]
        rows.append(cells)
    header = ["population", *["elpd", "difference ± SE"] * bool(ranking), *["repair of units", "CPU-s"] * repairs]
    return _titled(
        "Ranking by cross-validation, best first" if ranking else "Repairs and cost", _table(Text(header, rows))
    )
