"""MkDocs hooks: the reference pages, made from the schemas, and the order of the pages."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import hierx
from hierx.core.contracts.bases import CONTRACTS
from hierx.core.contracts.registry import installed
from hierx.experiments.settings import ComparisonSettings
from hierx.tools.catalogue import _as_written, _page, _type_name

DOCS = Path(__file__).parent


def _tables(title, schema):
    """A table of keys for the schema and each part of it. Plugins have a page of their own."""
    lines = [f"# {title}"]
    for name, part in {schema["title"]: schema, **schema["$defs"]}.items():
        part = part.get("anyOf", [part])[0]
        if "properties" not in part or "default" in part["properties"].get("kind", {}):
            continue
        lines += [
            "",
            f"## {name}",
            "",
            part.get("description", ""),
            "",
            "| Key | Type | Default | Meaning |",
            "|-|-|-|-|",
        ]
        for key, field in part["properties"].items():
            default = "" if field.get("default") is None else f"`{_as_written(field['default'])}`"
            default = "required" if key in part.get("required", ()) else default
            lines.append(
                f"| `{key}` | {_type_name(field)} | {default} | {' '.join(field.get('description', '').split())} |"
            )
    return "\n".join(lines)


def _plugins():
    lines = ["# Plugin reference"]
    for noun, contract in CONTRACTS.items():
        lines.append(f"## {noun.capitalize()}")
        for kind, (plugin, *_) in sorted(installed().classes[contract.hook].items()):
            if plugin.__module__.startswith("hierx."):
                lines += [f"### {kind}", f"```text\n{_page(noun, plugin)}\n```"]
    return "\n\n".join(lines)


REFERENCE = {
    "reference/study.md": lambda: _tables("Study file reference", hierx.study_schema()),
    "reference/plugins.md": _plugins,
    "reference/comparison.md": lambda: _tables("Comparison file reference", ComparisonSettings.model_json_schema()),
}


def on_config(config):
    """Pages come in the order in which index.md names them."""
    listed = re.findall(r"\]\((\w+\.md)\)", (DOCS / "index.md").read_text(encoding="utf-8"))
    pages = dict.fromkeys(["index.md", *listed, *sorted(path.name for path in DOCS.glob("*.md"))])
    config.nav = [*pages, {"Reference": list(REFERENCE)}]


def on_files(files, config):
    for name, make in REFERENCE.items():
        files.append(File.generated(config, name, content=make()))


def on_page_markdown(markdown, **_):
    """The site holds only docs/, so a link to another part of the repository becomes its path."""

    def named(link):
        return f"{link[1]} (`{link[2]}` in the repository)" if (DOCS.parent / link[2]).exists() else link[0]

    return re.sub(r"\[([^\]]+)\]\(\.\./([^)#]+)[^)]*\)", named, markdown)
