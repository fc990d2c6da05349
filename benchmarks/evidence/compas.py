"""The audit of COMPAS's decile score by race.

python -m benchmarks.evidence.compas FILE

FILE holds ProPublica's two-year table, with the columns race, decile_score and two_year_recid.
"""

import argparse

import pandas as pd

import fairbayes as fb

RACES = ("African-American", "Caucasian")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    table = pd.read_csv(parser.parse_args().file).query("race in @RACES")
    audit = fb.audit_scores(
        table["two_year_recid"],
        table["decile_score"],
        sensitive_features=table["race"],
        threshold=5,
    )
    print(f"{audit.n:,} rows\n\n| metric | {' | '.join(RACES)} | difference |\n|---|---|---|---|")
    for metric in ("auc", "precision", "false_positive_rate", "false_negative_rate"):
        first, second = audit.rate(metric)["estimate"]
        change = "{:.3f} [{:.3f}, {:.3f}]".format(*audit.difference(metric, *RACES))
        print(f"| `{metric}` | {first:.3f} | {second:.3f} | {change} |")
    # With the score as the stratum and the outcome as the decision, a rate is a decile's outcomes.
    at_one_score = fb.audit(
        None,
        table["two_year_recid"],
        sensitive_features=table["race"],
        control_features=table["decile_score"],
    )
    print("\nOutcomes at the same decile, averaged:", end=" ")
    print(at_one_score.adjusted().difference("selection_rate", *RACES))
    print("In the worst decile:", at_one_score.gap("selection_rate"))
