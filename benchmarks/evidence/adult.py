"""How wide each route's certificate is on Adult, with four predictors and the 0-1 loss.

python -m benchmarks.evidence.adult
"""

import fairbayes as fb

SCALES = {
    "age": (40, 15),
    "capital_gain": (0, 10_000),
    "education_num": (10, 3),
    "hours_per_week": (40, 10),
}

if __name__ == "__main__":
    train, test = fb.datasets.load_adult()
    print("| learning rate | route | KL term | risk | at most | gap | at most | vacuous |")
    print("|---|---|---|---|---|---|---|---|")
    for rate in ("auto", 1.0):
        model = fb.Model(
            f"income ~ {' + '.join(SCALES)}",
            train,
            sensitive="sex",
            positive=">50K",
            loss="zero_one",
            learning_rate=rate,
            standardize=SCALES,
        )
        particles = model.sample(method="particles", random_seed=1, progressbar=False)
        chains = model.sample(random_seed=1, progressbar=False)
        for route, found in {
            "particles": particles.certify(),
            "Theorem 2": chains.certify(),
            "held-out vote": chains.certify(test),
        }.items():
            numbers = found.risk.estimate, found.risk.upper, found.gap.estimate, found.gap.upper
            cells = [
                f"{rate}",
                route,
                "" if found.kl is None else f"{found.kl:,.1f}",
                *(f"{number:.4f}" for number in numbers),
                "yes" if found.vacuous else "no",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
