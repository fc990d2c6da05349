"""The report's first screen: its content in plain words, for a reader who knows no method."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import date

from fairbayes._base.messages import counted, listed
from fairbayes._report.content import Content, probability_in_words

_MOST_GROUPS = 10
_TONES = {"alarm": "violated", "incomplete": "inconclusive", "no alarm": "none"}
_ROWS = {
    "given": "",
    "held-out": " that are new to the model",
    "training": " that the model was built on",
    "validation": " that the model was chosen on",
}
_RULES = {
    "posterior": ", allowing for the uncertainty in its coefficients",
    "randomized": ", drawn at random from its posterior",
}
OUTCOMES = {"violated": "broken", "inconclusive": "not settled", "met": "kept"}


@dataclass(frozen=True)
class Overview:
    """``tone`` is the outcome that colours the headline. ``facts`` come before the clauses."""

    headline: str
    tone: str
    finding: str
    facts: dict[str, str]
    consequences: dict[str, str]
    cautions: list[str]


def overview(content: Content) -> Overview:
    """With periods the headline is the monitor's, since a verdict is for one look at the rows."""
    verdict, monitor = content["verdict"], content["monitor"]
    facts = {"Tested": _tested(content), "Compared": _compared(content), "On": _rows(content)}
    after = {}
    # A good past would hide a recent breach here, so only bad news is passed on.
    if monitor and verdict["outcome"] == "violated":
        after["All periods together"] = _finding(content)
    if verdict["probability"] is not None and not (monitor or _has_seen_rows(content)):
        leaning = f" {verdict['probability_note']}" if verdict["probability_note"] else ""
        subject = (
            "the clause holds" if len(verdict["gaps"]) == 1 else "all the clauses hold at once"
        )
        after["Probability"] = (
            f"Given these rows, the probability that {subject} is "
            f"{probability_in_words(verdict['probability'])}.{leaning}"
        )
    if content["evidence"] and verdict["basis"] != "evidence":
        after["Earlier test"] = _earlier(content["evidence"])
    for label, key in (("Cost", "cost"), ("Who gains and loses", "changes")):
        if content[key]:
            after[label] = content[key]["in_short"]
    if monitor:
        lead = monitor["headline"], _TONES[monitor["outcome"]], monitor["reason"]
    else:
        lead = verdict["headline"], verdict["outcome"] or "none", _finding(content)
    return Overview(*lead, facts, after, _cautions(content))


def _has_seen_rows(content: Content) -> bool:
    return content["data"]["rows"] in ("training", "validation")


def long_date(text: str) -> str:
    day = date.fromisoformat(text)
    return f"{day.day} {day:%B %Y}"


def _tested(content: Content) -> str:
    data, audit = content["data"], content["audit"]
    columns, metrics = data.get("columns", {}), audit["leading_metrics"]
    kind = "predictions" if "mean_loss" in metrics else "scores"
    kind = "decisions" if "selection_rate" in metrics else kind
    own = [*columns.get("prediction", ()), *columns.get("scores", ())]
    text = f"The {kind} in the column {own[0]!r}" if own else f"A model's {kind}"
    if "outcome" in columns:
        text += f" about {columns['outcome'][0]!r}"
    text += _RULES.get(audit["rule"], "") + "."
    if data["positive"] is not None:
        text += f" Positive means {data['positive']!r}."
    return text


def _compared(content: Content) -> str:
    data, sentences = content["data"], []
    for one in data["compared"]:
        by = f" by {one['attribute']}" if one["attribute"] else ""
        named = listed(one["groups"], _MOST_GROUPS)
        sentences.append(f"{counted(len(one['groups']), 'group')}{by}: {named}.")
    if len(sentences) > 1 and not all(gap.get("by") for gap in content["verdict"]["gaps"]):
        sentences.append("A clause that names no attribute compares their intersections.")
    if data["strata"]:
        by = " & ".join(data.get("columns", {}).get("control", ())) or "stratum"
        sentences.append(f"They are compared within each {by}: {listed(data['strata'])}.")
    left_out = [*data["excluded_groups"]]
    left_out += [group for one in content["attributes"] for group in one["excluded_groups"]]
    if left_out:
        sentences.append(f"Left out of a clause: {listed(dict.fromkeys(left_out), _MOST_GROUPS)}.")
    return " ".join(sentences)


def _rows(content: Content) -> str:
    data = content["data"]
    source = f" of {data['file']}" if data.get("file") else ""
    text = counted(data["n"], "row") + source + _ROWS[data["rows"]]
    if periods := data["periods"]:
        text += f"; {counted(len(periods), 'period')}, from {periods[0]} to {periods[-1]}"
    text += f". Left out as incomplete: {data['dropped']:,}." if data["dropped"] else "."
    if content["verdict"]["basis"] == "evidence" and data["rows"] == "training":
        tested = content["evidence"]["n"]
        text = f"{tested:,.0f} validation rows, for the verdict. All else is of the {text}"
    return text


def _finding(content: Content) -> str:
    verdict, evidence = content["verdict"], content["evidence"]
    if verdict["outcome"] is None:
        return "The figures below describe the groups. No limit was set on their differences."
    if verdict["basis"] == "evidence":
        return (
            f"A test on {evidence['n']:,.0f} rows that the model was not built on shows that every "
            f"clause is kept, with {_confidence(evidence)}."
        )
    found = Counter(gap["verdict"] for gap in verdict["gaps"])
    if len(verdict["gaps"]) == 1:
        text = f"On these rows, the clause is {OUTCOMES[verdict['outcome']]}."
    elif len(found) == 1 and verdict["outcome"] != "inconclusive":
        text = f"On these rows, all {found.total()} clauses are {OUTCOMES[verdict['outcome']]}."
    else:
        parts = (
            f"{found[outcome]} {'is' if found[outcome] == 1 else 'are'} {words}"
            for outcome, words in OUTCOMES.items()
            if found[outcome]
        )
        text = f"Of the {found.total()} clauses, {' and '.join(parts)} on these rows."
    if verdict["outcome"] == "inconclusive" and _has_seen_rows(content):
        return f"{text} Rows that the model has seen cannot show that a clause is kept."
    if verdict["more_rows"]:
        unit = "clusters" if content["data"]["clusters"] else "rows"
        text += f" About {verdict['more_rows']:,} more {unit} like them would settle it."
    return text


def _confidence(evidence: Content) -> str:
    return f"{'about ' * evidence['approximate']}{100 * (1 - evidence['delta']):g}% confidence"


def _earlier(evidence: Content) -> str:
    stands = (
        "contradict it, so it is withdrawn" if evidence["withdrawn"] else "do not contradict it"
    )
    return (
        f"{evidence['n']:,.0f} validation rows showed that the model keeps the tolerance that it "
        f"was chosen for, with {_confidence(evidence)}. These rows {stands}."
    )


def _cautions(content: Content) -> list[str]:
    verdict, convergence, cautions = content["verdict"], content["convergence"], []
    if convergence and not convergence["converged"]:
        cautions.append(convergence["summary"])
    if verdict["basis"] == "evidence":
        cautions.append("The test allows for how the model was chosen, but the figures flatter it.")
    if content["changes"] and content["changes"]["levelling_down"]:
        cautions.append("A gap narrowed mainly because the best rate got worse.")
    for other in verdict["other_rules"] if verdict["basis"] == "audit" else ():
        if other["rule"] == "vote" and other["outcome"] != verdict["outcome"]:
            cautions.append(
                f"For the decisions that the model gives by default, the verdict is "
                f"{other['outcome']}."
            )
    if (
        verdict["outcome"] == "met"
        and not content["monitor"]
        and content["data"]["rows"] == "given"
    ):
        cautions.append("This holds only if the model was not built or tuned on these rows.")
    return [*cautions, *verdict["cautions"]]
