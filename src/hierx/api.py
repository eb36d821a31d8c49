"""Run a study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hierx.core.loading import build_study, load_study
from hierx.core.output.assemble import assemble
from hierx.core.plan import plan_study
from hierx.core.progress import display
from hierx.core.results import Results, refuse_unsafe_folder, save_results
from hierx.core.store import open_store
from hierx.core.study import Study
from hierx.core.tasks import Runner
from hierx.core.workers import Workers


def run(
    study: Study | Mapping[str, Any] | str | Path, out: str | Path | None = None, progress: bool = False
) -> Results:
    """Fit a study, given as a Study, its settings or its file.

    With `out`, the results are written to that folder, and whatever it already holds is reused.
    Bad input raises InputError before any sampling. Results that miss a check have `status` 3.
    """
    if not isinstance(study, Study):
        study = build_study(study) if isinstance(study, Mapping) else load_study(study)
    folder, sampling = None if out is None else Path(out), study.sampling
    with display(progress) as shown:
        plan = plan_study(study)
        if folder:
            refuse_unsafe_folder(folder)
        with Workers(sampling.workers, sampling.scheduler, study.plugins) as workers, open_store(folder) as store:
            results = assemble(Runner(plan, store, workers, shown).run(), store)
            if folder:
                save_results(results, folder, study.report)
    return results
