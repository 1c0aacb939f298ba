"""Where the observations hide state, a comparison says so and adds methods with memory."""

from statemetric.comparison.methods import ComparedMethod, compared_method
from statemetric.comparison.plan import Plan
from statemetric.comparison.request import Request
from statemetric.errors import notice
from statemetric.runs.jobs import one_thread
from statemetric.scores.markov import hidden_state, missing_memory

WITH_MEMORY = ("memory", "frame-stack")


def with_memory_if_missing(r: Request, plan: Plan) -> tuple[dict[str, ComparedMethod], str]:
    """The methods to compare, and what the verdict is to say of memory."""
    with one_thread():
        gain = hidden_state(plan.training, seed=r.seed) if plan.table is None else None
    if gain is None:
        return r.compared, ""
    said, absent = missing_memory(gain), [name for name in WITH_MEMORY if name not in r.compared]
    if not absent:
        return r.compared, said
    names = " and ".join(absent)
    if r.own_agent is not None:  # it may encode single observations, which these cannot
        return r.compared, f"{said} If your agent uses trial.make_env(), compare {names} too."
    notice(said := f"{said} So the comparison also has {names}.")
    return r.compared | {name: compared_method(name, name) for name in absent}, said
