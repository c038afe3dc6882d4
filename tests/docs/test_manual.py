"""The manual holds together: its links resolve, its index is whole, and its examples work."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from fastproxy.config.loading import load_text

REPOSITORY = Path(__file__).resolve().parents[2]
DOCS = REPOSITORY / "docs"
INDEX = DOCS / "README.md"
PAGES = sorted(DOCS.rglob("*.md"))
CODE_BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")


def name_of(path):
    return str(path.relative_to(REPOSITORY))


def code_blocks(page, language):
    return [code for kind, code in CODE_BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def relative_links(page):
    """A page's links, each as a file and an anchor, which may be empty."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r"\]\(([^)\s]+)\)", text):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """A page's anchors, as GitHub makes them from headings, numbering the repeats."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = Counter(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def tracked_files():
    if not (REPOSITORY / ".git").exists():
        pytest.skip("not a clone")
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=REPOSITORY, text=True)
    return [path for name in listing.split("\0") if (path := REPOSITORY / name).is_file()]


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *PAGES], ids=name_of)
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in relative_links(page) if not resolves(*link)] == []


def test_every_page_is_in_the_index():
    listed = {target for target, _ in relative_links(INDEX)}
    assert [name_of(page) for page in PAGES if page not in {INDEX, *listed}] == []


def test_every_page_that_a_tracked_file_names_exists():
    # The look-behind passes over other projects' pages, which are named by their addresses.
    mention = re.compile(r"(?<!\w/)\b(docs/[\w/.-]+\.md)(?:#([\w-]+))?")
    missing = [
        (name_of(file), path, anchor)
        for file in tracked_files()
        for path, anchor in mention.findall(file.read_text(errors="replace"))
        if not resolves(REPOSITORY / path, anchor)
    ]
    assert missing == []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.parent.name != "development" and code_blocks(page, "yaml")],
    ids=name_of,
)
def test_every_configuration_example_is_valid(page, tmp_path):
    examples = [each for each in code_blocks(page, "yaml") if not each.startswith("apiVersion")]
    for example in examples:
        # An indented example replaces the last line of the page's first.
        if example.startswith(" "):
            example = "".join(examples[0].splitlines(keepends=True)[:-1]) + example
        load_text(example, tmp_path)


def test_the_python_example_prints_what_its_page_says(capsys):
    page = DOCS / "reference" / "compatibility.md"
    [script], [output] = code_blocks(page, "python"), code_blocks(page, "text")
    exec(script, {})
    assert capsys.readouterr().out == output
