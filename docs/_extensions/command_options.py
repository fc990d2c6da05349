"""The directive `command`, which shows a command's options as its own parser has them."""

import argparse

from docutils import nodes
from docutils.parsers.rst import Directive
from sphinx.application import Sphinx

from fairbayes._cli.parser import build_parser


def option(action: argparse.Action) -> nodes.definition_list_item:
    value = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    usage = f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}".strip()
    meaning = nodes.paragraph(text=(action.help or "") % vars(action))
    # Smart quotes would turn the -- of another option into a dash.
    meaning["support_smartquotes"] = False
    term = nodes.term("", "", nodes.literal(text=usage))
    return nodes.definition_list_item("", term, nodes.definition("", meaning))


class Command(Directive):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        [commands] = (
            one for one in build_parser()._actions if isinstance(one, argparse._SubParsersAction)
        )
        parser = commands.choices[self.arguments[0]]
        shown: list[nodes.Node] = [
            nodes.paragraph(text=parser.description),
            nodes.literal_block(text=parser.epilog),
        ]
        for group in parser._action_groups:
            if actions := [one for one in group._group_actions if one.dest != "help"]:
                shown.append(nodes.rubric(text=group.title.capitalize()))
                if group.description:
                    shown.append(nodes.literal_block(text=group.description))
                shown.append(nodes.definition_list("", *map(option, actions), classes=["options"]))
        return shown


def setup(app: Sphinx) -> None:
    app.add_directive("command", Command)
