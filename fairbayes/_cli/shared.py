"""What the commands share: reading files, and handing over results."""

from __future__ import annotations

import io
import os
import sys
from argparse import Namespace

from fairbayes._base.atomic import check_destination
from fairbayes._base.messages import warn
from fairbayes._cli.messages import tell, with_options
from fairbayes._report.content import Content
from fairbayes._report.terminal import as_summary
from fairbayes._report.write import SUFFIXES, as_json, write_report
from fairbayes._tables.files.read import TableFile, open_table
from fairbayes.errors import ParameterError

STATUS = {"met": 0, "violated": 3, "inconclusive": 4}


def open_file(path: str, options: Namespace) -> TableFile:
    """The table at ``path``, or on standard input for ``-``, under the options for reading."""
    source: str | io.BytesIO = path
    if path == "-":
        others = ("reference", "names") if options.command == "predict" else ("validation", "test")
        if [getattr(options, name, None) for name in ("file", *others)].count("-") > 1:
            raise ParameterError("Standard input holds one table. Pass the other as a file.")
        source = io.BytesIO(sys.stdin.buffer.read())
        source.name = "standard input"
    file = open_table(
        source,
        decimal=options.decimal,
        encoding=options.encoding,
        sheet=options.sheet,
        na_values=options.na_values or (),
    )
    assert isinstance(file, TableFile)
    for option in file.unused_options:
        if getattr(options, option) is not None:
            warn(f"--{option} has no effect on {getattr(source, 'name', path)}, given its format.")
    return file


def refuse_overwriting(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Refuse an output that is also an input, or another output."""
    taken = [os.path.realpath(os.path.expanduser(path)) for path in inputs if path]
    for path in filter(None, outputs):
        real = os.path.realpath(os.path.expanduser(path))
        exists = os.path.exists(real)
        if real in taken or any(
            exists and os.path.exists(other) and os.path.samefile(real, other) for other in taken
        ):
            raise ParameterError(f"{path} is in use by this command. Write to another file.")
        taken.append(real)


def check_results(options: Namespace, *, has_tolerance: bool) -> None:
    """Refuse options for results that cannot be honoured, before any slow work."""
    if options.report:
        check_destination(options.report, SUFFIXES)
    if options.check and not has_tolerance:
        raise ParameterError("--check needs a verdict. Add --notion with --max-gap or --min-ratio.")


def deliver(content: Content, options: Namespace) -> int:
    """Write and print a report, and return the exit status."""
    if options.report:
        write_report(content, options.report)
        tell(f"wrote {options.report}")
    if options.json:
        sys.stdout.write(as_json(content))
    else:
        reason = " ".join(with_options(content["verdict"]["reason"], options).split("\n  "))
        verdict = {**content["verdict"], "reason": reason}
        print(as_summary({**content, "verdict": verdict}))
    return STATUS[content["verdict"]["outcome"]] if options.check else 0
