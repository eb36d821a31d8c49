"""Copy one of the worked examples."""

import shutil
from pathlib import Path

from hierx.core.messages import InputError, choices

_PACKAGE = Path(__file__).resolve().parents[1]
_NOT_SHIPPED = shutil.ignore_patterns("__pycache__", "results", ".*")


def _examples() -> dict[str, Path]:
    """A wheel holds them inside the package, and a checkout beside src/."""
    home = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parents[1] / "examples"
    return {study.parent.name: study.parent for study in sorted(home.glob("*/*.toml"))}


def copy_example(name: str, folder: str | Path) -> Path:
    """Copy an example's files into `folder`, which is made if need be. If that would replace a file, copy nothing."""
    examples, folder = _examples(), Path(folder)
    if name not in examples:
        raise InputError(f"no example is named {name!r}. {choices(name, examples)}")
    source = examples[name]
    files = [path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()]
    files = [file for file in files if not _NOT_SHIPPED(source, list(file.parts))]
    for file in files:
        if (folder / file).exists() or (folder / file).is_symlink():
            raise InputError(f"{folder / file} already exists, so nothing was copied. Name a new folder.")
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / file, folder / file)  # not its permissions: the installation may be read-only
    return folder
