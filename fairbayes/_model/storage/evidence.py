"""The evidence of ``Fit.meet`` as the plain JSON data of a saved fit, and back."""

from __future__ import annotations

from typing import Any

import pandas as pd

from fairbayes._certify.certificate import with_strata
from fairbayes._certify.evidence import CLAIM_COLUMNS, RATE_COLUMNS, make_evidence
from fairbayes._model.projected import Choice
from fairbayes._model.storage.manifest import get, require
from fairbayes._model.storage.notions import notion_from_dict, notion_to_dict
from fairbayes._tables.fingerprints import Seen

_TEXT = ("notion", "metric", "measure", "high", "low", "group")


def _records(table: pd.DataFrame, columns: tuple[str, ...]) -> object:
    return table.filter([*columns, "stratum"]).to_dict("records")


def write_choice(choice: Choice) -> dict[str, object]:
    evidence = choice.evidence
    return {
        "notions": [notion_to_dict(notion) for notion in evidence.notions],
        "claims": _records(evidence.table, CLAIM_COLUMNS),
        "rates": _records(evidence.rates, RATE_COLUMNS),
        "risk": evidence.risk.estimate,
        "weight": evidence.n,
        "weighted": choice.weighted,
        "delta": evidence.delta,
        "rule": evidence.rule,
        "n_candidates": evidence.n_candidates,
        "rows": choice.validation.rows,
        "checksum": f"{choice.validation.checksum:016x}",
    }


def read_choice(stored: dict[str, Any], n_draws: int, learning_rate: float) -> Choice:
    def table(key: str, columns: tuple[str, ...]) -> pd.DataFrame:
        records = [
            [get(record, name, str if name in _TEXT else float) for name in columns]
            for record in get(stored, key, list)
        ]
        require(records, f"its evidence has no {key}")
        strata = [get(one, "stratum", str) if "stratum" in one else None for one in stored[key]]
        return with_strata(pd.DataFrame(records, columns=columns), strata)

    weighted = get(stored, "weighted", bool)
    evidence = make_evidence(
        table=table("claims", CLAIM_COLUMNS),
        rates=table("rates", RATE_COLUMNS),
        notions=[notion_from_dict(one) for one in get(stored, "notions", list)],
        risk=get(stored, "risk", float),
        n=get(stored, "weight", float),
        delta=get(stored, "delta", float),
        rule=get(stored, "rule", str),
        n_candidates=get(stored, "n_candidates", int),
        weighted=weighted,
        n_draws=n_draws,
        learning_rate=learning_rate,
    )
    rows = Seen(get(stored, "rows", int), int(get(stored, "checksum", str), 16))
    return Choice(evidence, rows, weighted)
