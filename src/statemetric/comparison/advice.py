"""The ranking and the verdict where no agent can run."""

from collections.abc import Sequence
from dataclasses import replace

from statemetric.comparison.statistics import Estimate, MethodResult
from statemetric.comparison.trial import Trials
from statemetric.errors import listed
from statemetric.report.advice import advise, bounded_interval

UNRANKED = "The methods are scored but not ranked."
CURE = "Name the environment to rank them by how soon agents learn."


def advised(results: Sequence[MethodResult], trials: Trials) -> tuple[list[MethodResult], str]:
    """The results, best first if the data can rank them, and the verdict."""
    found = {m.name: m for m in results}
    given = {m.name: [trial.evidence for trial in trials[m.name]] for m in results}
    advice = advise(given, [m.name for m in results if m.role == "oracle"])
    for name, rank in advice.ranks.items():
        values = advice.values[name]
        estimate = Estimate(float(values.mean()), bounded_interval(values), values.mean(1).tolist())
        own = {"rank": rank, "ahead_of": advice.ahead_of[name], "offline": {advice.score: estimate}}
        found[name] = replace(found[name], **own)  # type: ignore[arg-type]
    parts = [advice.text] if advice.score else [UNRANKED, advice.text, CURE]
    if collapsed := listed(m.name for m in results if m.collapsed):
        parts.append(f"Avoid the encoders that map every observation to one latent: {collapsed}.")
    return [found[name] for name in {**advice.ranks, **found}], " ".join(parts)
