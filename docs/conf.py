"""Sphinx's settings for the manual. `make docs` builds it."""

from hpc_train import __version__

project = "hpc-train"
release = __version__

extensions = ["myst_parser"]
myst_heading_anchors = 4  # Headings get the anchors that GitHub gives them, and links are checked.

smartquotes = False  # It would turn the two dashes of a flag into one.

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
html_show_search_summary = False  # Browsers do not let a page under file:// fetch the excerpts.
html_static_path = ["site.css"]
html_css_files = ["site.css"]
