"""The manual's tables and links cannot drift from the code."""

import ast
import re

from tests.promise.commands import describe
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def in_tables(pattern):
    rows = ((p.name, row) for p in PAGES for row in prose(p).splitlines() if row.startswith("|"))
    return {(name, found) for name, row in rows for found in re.findall(pattern, row)}


def keys_in_the_source():
    """Returns the records' fields, and the strings that may be a dictionary's keys."""
    keys = set()
    for path in (ROOT / "runner").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                keys |= {each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}
                keys |= {each.name for each in node.body if isinstance(each, ast.FunctionDef)}
            elif isinstance(node, ast.Constant):
                keys.update(str(node.value).split("."))
    return keys


def test_the_flags_in_tables_exist():
    known = {line.split()[0] for lines in describe().values() for line in lines} | {"--help"}
    of_other_programs = {"--rm", "--dump-details", "--use-miles-dashboard"}
    named = in_tables(r"(?<![\w-])--[a-z][a-z0-9-]*")
    assert len(named) > 50
    assert {each for each in named if each[1] not in known | of_other_programs} == set()


def test_the_json_keys_and_columns_in_tables_exist():
    known = keys_in_the_source() | {path.stem for path in (ROOT / "bench").glob("*.py")}
    named = in_tables(r"`([a-z][a-z0-9]*(?:_[a-z0-9]+)+)`")
    assert len(named) > 100
    assert {each for each in named if each[1] not in known} == set()


def test_links_lead_to_a_page_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", prose(page), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_manual_has_at_most_20_000_words():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    # A table's rules and a code block's fences are not words.
    words = [each for page in pages for each in page.read_text().split() if re.search(r"\w", each)]
    assert len(words) <= 20_000
