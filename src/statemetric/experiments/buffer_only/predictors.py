"""Which scores predict how soon an agent learns? The leaderboard's encoders, and worse ones."""

from collections.abc import Mapping, Sequence
from itertools import chain, combinations, product

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import rankdata

from statemetric.experiments.base import Claim, Request, Runs, claim
from statemetric.experiments.buffer_only import leaderboard, spoiled
from statemetric.experiments.buffer_only.environments import ENVS
from statemetric.report.figures import COLOURS, grid
from statemetric.runs.jobs import Job
from statemetric.scores.intervals import mean_interval
from statemetric.scores.rule import HEALTH, Rule, merits

SOURCE = "statemetric"
QUESTION = "Which scores predict how soon an agent learns, and does a buffer alone suffice?"
# No MDP underlies environments on both sides.
CHOSEN_ON = ("frozenlake", "noisy-lake", "noisy-doorkey")
LEFT_OUT = tuple(env for env in ENVS if env not in CHOSEN_ON)
FROM_BUFFER = (
    *("reward_linear", "reward_nearest", "action_linear", "action_nearest"),
    *("temporal", "pixels", "learned_metric", *HEALTH),
)
FROM_MODEL = ("bisimulation", "q_star", "q_star_linear", "q_star_nearest", "nearest", "steps_apart")
MOST_SCORES, GOAL = 3, 0.8


def jobs(request: Request) -> list[Job]:
    """The leaderboard's own, so that its folder of runs serves this experiment too."""
    own = leaderboard.jobs(request)
    places = dict.fromkeys((job.arguments["world"], job.arguments["seed"]) for job in own)
    return own + [
        Job(spoiled.run, request.compute | {"world": w, "seed": seed}) for w, seed in places
    ]


def fields(runs: Runs, env: str) -> list[Runs]:
    """Per seed, the encoders that saw one buffer. A replay is no property of an encoder."""
    here = Runs(r for r in runs.where(world=env) if not r.get("skipped"))
    here = here.where(method=[name for name in here.distinct("method") if name != "raw-replay"])
    return [here.where(seed=seed) for seed in here.distinct("seed")]


def _correlation(group: Runs, rule: Rule) -> float:
    """Spearman's. A constant score predicts nothing, so that counts as 0."""
    ranks = rankdata(merits(group, rule)), rankdata(group.column("learning"))
    return float(np.corrcoef(*ranks)[0, 1]) if all(map(np.ptp, ranks)) else 0.0


def correlations(envs: Sequence[Sequence[Runs]], rule: Rule) -> NDArray[np.float64]:
    """Per seed, the mean over these environments' `fields`."""
    return np.mean([[_correlation(group, rule) for group in own] for own in envs], 0)


def among_best(runs: Runs, envs: Sequence[str]) -> Mapping[str, set[str]]:
    """Per environment, the methods that no other is significantly ahead of."""
    tables = {w: leaderboard.standings(Runs(chain(*fields(runs, w))), w) for w in envs}
    return {w: {n for n, own in table.items() if not own.behind} for w, table in tables.items()}


def picks(runs: Runs, best: Mapping[str, set[str]], rule: Rule) -> NDArray[np.float64]:
    """Per seed, the share of environments in which the rule's favourite is among the best.

    Joint favourites share the pick, so the empty rule gives chance.
    """

    def hit(group: Runs, env: str) -> float:
        merit = merits(group, rule)
        good = np.array([row["method"] in best[env] for row in group])
        return float(good[merit == merit.max()].mean())

    return np.mean([[hit(group, env) for group in fields(runs, env)] for env in best], 0)


def chosen_rule(runs: Runs) -> Rule:
    """Of up to three scores from a buffer, each counting for or against."""
    envs = [fields(runs, env) for env in CHOSEN_ON]
    rules = (
        dict(zip(names, signs, strict=True))
        for count in range(1, MOST_SCORES + 1)
        for names in combinations(FROM_BUFFER, count)
        for signs in product((1, -1), repeat=count)
    )
    return max(rules, key=lambda rule: correlations(envs, rule).mean())


def claims(runs: Runs) -> list[Claim]:
    rule, best = chosen_rule(runs), among_best(runs, LEFT_OUT)
    words = " ".join(f"{'+' if sign > 0 else '-'}{name}" for name, sign in rule.items())
    envs = {env: fields(runs, env) for env in LEFT_OUT}
    modelled = [own for env, own in envs.items() if not isinstance(ENVS[env].source, str)]
    text = f"The rule ({words}) correlates over {GOAL} with learning in held-out environments"
    return [
        claim(text, None, correlations([*envs.values()], rule), above=GOAL),
        *(
            claim(f"The same in {env}", None, correlations([own], rule), above=GOAL)
            for env, own in envs.items()
        ),
        claim(
            "Its favourite there ties with the best more often than a random pick (its lead)",
            None,
            picks(runs, best, rule) - picks(runs, best, {}),
            above=0,
        ),
        claim(
            "The match to the exact metric does better there than the rule (its lead)",
            None,
            correlations(modelled, {"bisimulation": 1}) - correlations(modelled, rule),
            above=0,
        ),
    ]


def figure(runs: Runs) -> Figure:
    result, axes = grid(2, 4, 2.8, 3.8, sharey=True, sharex=True)
    rules = {"the rule": chosen_rule(runs)} | {n: {n: 1} for n in (*FROM_BUFFER, *FROM_MODEL)}
    for env, panel in zip(ENVS, axes.flat, strict=False):
        own = fields(runs, env)
        for row, (name, rule) in enumerate(rules.items()):
            if not row or any(entry.get(name) is not None for entry in own[0]):
                mean, *ends = mean_interval(correlations([own], rule))
                colour = COLOURS[1 if not row else 2 * (name in FROM_MODEL)]
                panel.plot(np.clip(ends, -1, 1), [row] * 2, mean, row, "o", color=colour, ms=4)
        panel.axvline(0, color="grey", linestyle=":")
        panel.set_title(env + " (held out)" * (env in LEFT_OUT), fontsize=10)
    axes[-1, -1].set_axis_off()
    axes[0, 0].set_yticks(range(len(rules)), rules)
    axes[0, 0].invert_yaxis()
    result.supxlabel("rank correlation with learning", fontsize=10)
    return result
