"""Bounds on one distance in any MDP, by heuristic search over pairs of states.

The gap between a pair's bounds is at most the discounted gap of the pairs that follow it, under the
action with the highest upper bound and the coupling with the least lower bound. A trial sends
weight from the root along those, as far as weight times gap is worth following, and then backs up
in reverse. Weight that stops waits for a later trial, so pairs are visited in proportion to what
they add to the root's gap.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import kernel
from statemetric.metrics.pairs.graph import MOST_SUCCESSORS, Graph, Matrix, back_up, expand, node_of
from statemetric.metrics.pairs.landmarks import Model
from statemetric.metrics.transport import ENTRY, Workspace, workspace

FOLLOWED = 0.005  # of the root's gap
LONGEST_TRIAL = 2**16  # in nodes
# Of one call, in links read. Python looks at the clock between calls, and hears Ctrl-C.
LEAST_WORK, MOST_WORK = 2**10, 2**23


@kernel(_nrt=False)
def _trials(
    model: Model,
    graph: Graph,
    w: Workspace,
    costs: Matrix,
    queue: NDArray[np.uint32],
    pair: tuple[int, int],
    tol: float,
    quota: int,
) -> tuple[float, float, int, bool]:
    """The root's bounds, the work done, and whether a node could not be expanded."""
    queue[0] = node_of(model, graph, pair[0], pair[1])
    root, work, blocked = graph.nodes[queue[0]], 0, False
    while work < quota and root.upper - root.lower > tol:
        least, root.weight, head, tail = FOLLOWED * (root.upper - root.lower), 1.0, 0, 1
        while head < 2 * tail:  # out along the queue as it grows, and then back
            outward = head < tail
            node, head = graph.nodes[queue[head if outward else 2 * tail - 1 - head]], head + 1
            weight = model.c_t * abs(node.weight)
            node.weight = 0.0 if outward else node.weight
            if not (node.options or expand(model, graph, node)):
                blocked, work = True, work + 1
                continue
            decisive, length, done = back_up(model, graph, w, costs, node)
            option, work = graph.options[decisive], work + done
            columns = model.offsets[option.q + 1] - model.offsets[option.q]
            for k in range(length if outward else 0):
                link = graph.links[np.int64(option.links) + w.at[k].row * columns + w.at[k].column]
                child = graph.nodes[link]
                if child.weight < 0:  # which marks those that wait in the queue
                    child.weight -= weight * w.at[k].flow
                    continue
                child.weight += weight * w.at[k].flow
                worth = child.weight * (child.upper - child.lower) > least
                if worth and tail < len(queue) and work < MOST_WORK:
                    queue[tail], tail, child.weight = link, tail + 1, -child.weight
    return root.lower, root.upper, work, blocked


class Trials:
    growth = 1

    def __init__(self, model: Model, memory: float) -> None:
        support = min(int(np.diff(model.offsets).max()), MOST_SUCCESSORS)
        w = workspace(support)
        if model.independent:  # its couplings have an entry for every link
            w = w._replace(at=np.empty(len(w.at) + support**2, ENTRY))
        self.model, self.graph = model, Graph.within(memory)
        self.scratch = w, np.empty((2, support**2)), np.empty(LONGEST_TRIAL, np.uint32)

    def narrow(self, x: int, y: int, tol: float) -> Iterator[tuple[float, float, int]]:
        """Yield the bounds and the work of each step, until the graph is full and they settle."""
        self.graph.clear()
        spent, marked_gap, marked_work = 0, np.inf, 0
        while True:
            quota = min(max(spent // 8, LEAST_WORK), MOST_WORK)
            found = _trials(self.model, self.graph, *self.scratch, (x, y), tol, quota)
            lower, upper, work, blocked = found
            yield lower, upper, work
            spent += work
            if upper - lower < 0.99 * marked_gap:
                marked_gap, marked_work = upper - lower, spent
            elif blocked and spent > 1.5 * marked_work:
                return
