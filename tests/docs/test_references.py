"""What the pages point to exists: links, headings, files, commands and quoted source."""

import re
import shlex

import hilt
import pytest
from docs_helpers import PAGES, ROOT, blocks, prose
from hilt.bench import SUITES
from hilt.cli import make_parser

import torch

every_page = pytest.mark.parametrize("page", PAGES)


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(PAGES[page])):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no such heading"


def test_the_readme_links_to_every_page():
    assert set(re.findall(r"\]\(docs/([\w-]+)\.md\)", prose(PAGES["README"]))) == PAGES.keys() - {"README"}


def test_the_index_has_every_public_name():
    assert set(hilt.__all__) - set(re.findall(r"`(\w+)`", prose(PAGES["ops"]))) == {"__version__"}


def test_every_benchmark_is_listed():
    assert SUITES.keys() - set(re.findall(r"`(\w+)`", prose(PAGES["commands"]))) == set()


@every_page
def test_files(page):
    text = PAGES[page].read_text().replace("tests/testdata/alice29.txt", "")  # That one is Brotli's.
    named = re.findall(r"(?<![\w/.])(?:ci|examples|python|recipe|src|tests)/[\w./-]*\w", text)
    assert [name for name in named if not (ROOT / name).exists()] == []


@every_page
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.rand(100, 4).numpy().tofile("scan.bin")
    lines = "".join(blocks(page, "bash", "")).replace("\\\n", "").splitlines()
    for line in lines + re.findall(r"`([^`\n]+)`", prose(PAGES[page])):
        if command := re.fullmatch(r"(?:\w+=\S+ )*hilt (.+)", line):
            make_parser().parse_args(shlex.split(command[1], comments=True))


def test_the_walk_through_quotes_the_source():
    def squeezed(text):
        return "".join(text.split())

    files = [*(ROOT / "python").rglob("*.py"), *(ROOT / "src").rglob("*.py"), *(ROOT / "src").rglob("*.cpp")]
    source = squeezed("".join(path.read_text() for path in files))
    quotes = blocks("adding-an-op", "python", "cpp")
    assert quotes and [quote for quote in quotes if squeezed(quote) not in source] == []
