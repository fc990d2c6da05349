"""The site's settings. Build it with `sphinx-build -W docs build/site`; it needs no network."""

import sys
from pathlib import Path

import fairbayes

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = html_title = "fairbayes"
release = fairbayes.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "myst_nb",
    "numpydoc",
    "api_pages",
    "command_options",
    "notebook_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
nitpicky = True

myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_space = False
myst_heading_anchors = 3
nb_execution_mode = "off"
highlight_language = "none"

add_module_names = False
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_theme_options = {
    "header_links_before_dropdown": 7,
    "footer_start": [],
    "secondary_sidebar_items": {"[!e]**": ["page-toc"]},  # Evidence needs the width for its tables
    "show_toc_level": 2,
}
html_sidebars = {"start": [], "contributing": []}
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_math_renderer = "mathml"
html_copy_source = False
