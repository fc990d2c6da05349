"""Run the study and print its table. It exits with 1 if a method fails or a control does not."""

import argparse
import sys

from benchmarks._parallel import add_executor_options, executor_from
from benchmarks.evidence import SETTINGS, as_markdown, study

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--repeats", type=int, help="for every setting, in place of its own")
    add_executor_options(parser)
    options = parser.parse_args()
    table = study(options.only, repeats=options.repeats, executor=executor_from(options))
    print(as_markdown(table))
    sys.exit(0 if table["as_expected"].all() else 1)
