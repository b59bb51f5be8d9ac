"""For MkDocs: adds README.md and CONTRIBUTING.md, rewrites their links, and shows the docstrings' examples as code."""

import re
from pathlib import Path

from markdown import Extension
from markdown.preprocessors import Preprocessor
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGE_NAMES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


class Doctests(Extension, Preprocessor):
    def extendMarkdown(self, md):
        md.preprocessors.register(self, "doctests", 28)  # Just before fenced code is read.

    def run(self, lines):
        if "```pycon" in lines:  # A page of the manual, which has its own fences.
            return lines
        return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", "\n".join(lines), flags=re.MULTILINE).split("\n")


def on_config(config):
    config.markdown_extensions.insert(0, Doctests())


def on_files(files, config):
    for name, page in PAGE_NAMES.items():
        files.append(File.generated(config, page, content=(ROOT / name).read_text(encoding="utf-8")))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\[([^]]+)\]\((packages/[^)]+)\)", r"\1 (`\2`)", markdown).replace("](docs/", "](")
    return re.sub(r"\]\((?:\.\./)?(README\.md|CONTRIBUTING\.md)", lambda match: f"]({PAGE_NAMES[match[1]]}", markdown)
