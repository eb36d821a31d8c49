"""The short summary that a run prints."""

from hierx.core.results import Results


def summary(results: Results) -> str:
    return "\n".join(f"{finding.level}: {finding.text}" for finding in results.findings)
