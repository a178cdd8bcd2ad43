"""Sphinx checks the manual's links, but the README is not part of the manual."""

import re

from support import ROOT


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    targets = re.findall(r"\]\((?!https?:)([^)]+)\)", (ROOT / "README.md").read_text("utf-8"))
    assert [target for target in targets if not (ROOT / target).is_file()] == []
    pages = {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*/*.md")}
    assert pages - set(targets) == set()
