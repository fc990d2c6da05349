"""What the Reference shows of the docstrings, and links to it from the pages' code."""

import inspect
import re
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

import fairbayes as fb

# Users get these from calls, so how they are made is private.
RESULTS = re.compile(r"fairbayes\.(_.*|Audit|Certificate|Fit)")
ROUTING = re.compile(r"set_\w+_request|get_metadata_routing")


def hide_constructor(app: Sphinx, what: str, name: str, *_: Any) -> tuple[str, None] | None:
    return ("", None) if what == "class" and RESULTS.fullmatch(name) else None


def skip_routing(app: Sphinx, what: str, name: str, *_: Any) -> bool | None:
    """scikit-learn adds these methods, and documents them itself."""
    return True if ROUTING.fullmatch(name) else None


def link_names(app: Sphinx, tree: nodes.document, page: str) -> None:
    """Link `fb.audit` and `Fit.meet`, so that the Markdown needs no markup for it."""
    objects = app.env.domains.python_domain.objects
    for code in list(tree.findall(nodes.literal)):
        name = re.fullmatch(r"fb\.([\w.]+)|([A-Z][\w.]+)", code.astext())
        target = name and objects.get(f"fairbayes.{name[1] or name[2]}")
        if target and not isinstance(code.parent, nodes.reference | nodes.title):
            link = make_refnode(app.builder, page, target.docname, target.node_id, code.deepcopy())
            code.replace_self(link)


def check_complete(app: Sphinx, env: BuildEnvironment) -> None:
    """Warn of each public name that the built Reference lacks."""
    public = [name for name in dir(fb) if not name.startswith("_")]
    for name in list(public):
        thing = getattr(fb, name)
        if inspect.ismodule(thing):
            public += [f"{name}.{member}" for member in thing.__all__]
        elif name in ("Model", "Fit", "Audit", "ConvexSet"):
            members = set(dir(thing)) - set(getattr(thing, "__dataclass_fields__", ()))
            public += [f"{name}.{member}" for member in members if not member.startswith("_")]
    for name in public:
        if f"fairbayes.{name}" not in env.domains.python_domain.objects:
            logging.getLogger(__name__).warning("fb.%s is not in the Reference", name)


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", hide_constructor, priority=400)
    app.connect("autodoc-skip-member", skip_routing)
    app.connect("doctree-resolved", link_names)
    app.connect("env-check-consistency", check_complete)
