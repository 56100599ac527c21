"""Sphinx's settings. `make docs` builds the manual as a site."""

project = "wellposed"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", project, False

myst_heading_anchors = 3
autodoc_member_order, autodoc_typehints = "bysource", "none"
autodoc_mock_imports = ["torch"]
napoleon_use_ivar = True
default_role = "literal"  # Docstrings put code between single backticks.


def setup(app):
    app.connect("autodoc-process-docstring", escape_bars)


def escape_bars(app, what, name, documented, options, lines):
    """In a docstring |r| is an absolute value, and not reStructuredText's substitution."""
    lines[:] = [line.replace("|", r"\|") for line in lines]
