"""The notebooks as pages, each with its last plot as a thumbnail, and their formulas as MathML.

Sphinx reads only what is under docs/, so they are copied there. Links are written for the
repository, and are turned here into links for the site.
"""

import base64
import json
import re
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator


def copy_notebooks(app: Sphinx) -> None:
    gallery = Path(app.srcdir, "gallery")
    for path in Path(app.srcdir).parent.glob("notebooks/*.ipynb"):
        text = path.read_text("utf-8")
        (gallery / path.name).write_text(text.replace("](../docs/", "](../"), "utf-8")
        outputs = [one for cell in json.loads(text)["cells"] for one in cell.get("outputs", ())]
        plots = [one["data"]["image/png"] for one in outputs if "image/png" in one.get("data", ())]
        (gallery / f"{path.stem}.png").write_bytes(base64.b64decode(plots[-1]))


def relink(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "gallery/index":
        source[0] = re.sub(r"- \[(.*?\]\(.*/(\w+)\.ipynb\))", r"- [![](\2.png)\1", source[0])
    source[0] = re.sub(r"\]\((\.\./)+notebooks/", "](/gallery/", source[0])


def write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, where MathJax would have to be fetched."""
    writer.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", copy_notebooks)
    app.connect("source-read", relink)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
