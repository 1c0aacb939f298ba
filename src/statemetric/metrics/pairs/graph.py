"""The pairs of states that a search has met, with bounds on their distances, and their backups.

A *node* is a pair of states. Once expanded, it has an *option* for each pair of choices that the
metric compares, and each option *links* to the nodes of all pairs of their successors.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import helper
from statemetric.metrics.pairs.landmarks import Model, prior, slot_of
from statemetric.metrics.simplex import simplex
from statemetric.metrics.transport import Workspace, closed_form, has_closed_form

BOUNDS = [("lower", "f8"), ("upper", "f8")]
NODE = np.dtype(
    [*BOUNDS, ("x", "u4"), ("y", "u4"), ("options", "u4"), ("weight", "f4")], align=True
)
OPTION = np.dtype([*BOUNDS, ("p", "u4"), ("q", "u4"), ("links", "u8")], align=True)
USED = np.dtype([(name, "i8") for name in ("nodes", "slots", "options", "links")], align=True)
FIRST_SLOTS = 256
MOST_SUCCESSORS = 1000  # a larger transport problem takes too long to be solved again and again

Matrix = NDArray[np.float64]


class Graph(NamedTuple):
    """Each array fills from the front. Node 0 and option 0 stand for none."""

    nodes: Any  # of NODE
    slots: NDArray[np.uint32]  # finds the nodes, by open addressing
    options: Any  # of OPTION
    links: NDArray[np.uint32]
    used: Any  # one USED

    @staticmethod
    def within(memory: float) -> "Graph":
        """A third each for nodes, options and links. It is taken only as the arrays fill."""
        sizes = NODE.itemsize + 16, OPTION.itemsize, 4
        nodes, options, links = (
            int(np.clip(memory / 3 / own, FIRST_SLOTS, 2**30)) for own in sizes
        )
        return Graph(
            np.empty(nodes, NODE),
            np.empty(4 * nodes, np.uint32),
            np.empty(options, OPTION),
            np.empty(links, np.uint32),
            np.empty(1, USED),
        )

    def clear(self) -> None:
        self.used[0], self.slots[:FIRST_SLOTS] = (1, FIRST_SLOTS, 1, 0), 0


@helper(forceinline=True)
def _slot(graph: Graph, x: int, y: int) -> np.uint64:
    """The slot of the pair with x ≥ y, or the free one that it would take."""
    size = graph.used[0].slots
    slot = slot_of(x, y, size)[1]
    while graph.slots[slot]:
        node = graph.nodes[graph.slots[slot]]
        if node.x == x and node.y == y:
            break
        slot = (slot + np.uint64(1)) & np.uint64(size - 1)
    return slot


@helper(forceinline=True)
def node_of(model: Model, graph: Graph, first: int, second: int) -> int:
    """The node of two states, which is added if it is new."""
    used, x, y = graph.used[0], max(first, second), min(first, second)
    if 2 * used.nodes > used.slots:
        used.slots *= 2
        for slot in range(used.slots):
            graph.slots[slot] = 0
        for old in range(1, used.nodes):
            node = graph.nodes[old]
            graph.slots[_slot(graph, np.int64(node.x), np.int64(node.y))] = old
    free = _slot(graph, x, y)
    if not graph.slots[free]:
        node, graph.slots[free] = graph.nodes[used.nodes], used.nodes
        node.lower, node.upper = prior(model, x, y)
        node.x, node.y, node.options, node.weight = x, y, 0, 0.0
        used.nodes += 1
    return graph.slots[free]


@helper(forceinline=True)
def _most_successors(model: Model, state: int) -> int:
    most, n_actions = 0, model.rewards.shape[1]
    for choice in range(state * n_actions, (state + 1) * n_actions):
        most = max(most, model.offsets[choice + 1] - model.offsets[choice])
    return most


@helper()
def expand(model: Model, graph: Graph, node: Any) -> bool:
    """Give a node its options, unless there is no room for them."""
    used, n_actions = graph.used[0], model.rewards.shape[1]
    count = n_actions * n_actions if model.lax else n_actions
    m, n = _most_successors(model, node.x), _most_successors(model, node.y)
    if (
        max(m, n) > MOST_SUCCESSORS
        or used.options + count > len(graph.options)
        or used.links + count * m * n > len(graph.links)
        or used.nodes + count * m * n > len(graph.nodes)
    ):
        return False
    node.options, used.options = used.options, used.options + count
    for k in range(count):
        p = node.x * n_actions + (k // n_actions if model.lax else k)
        q = node.y * n_actions + (k % n_actions if model.lax else k)
        option = graph.options[node.options + k]
        option.p, option.q, option.links = p, q, used.links
        option.lower = option.upper = np.inf  # as they stay where a state lacks the action
        for i in range(model.offsets[p], model.offsets[p + 1]):
            x = np.int64(model.successors[i])
            for j in range(model.offsets[q], model.offsets[q + 1]):
                child = node_of(model, graph, x, np.int64(model.successors[j]))
                graph.links[used.links], option.lower = child, 0.0
                used.links += 1
    return True


@helper(forceinline=True)
def _decisive(model: Model, graph: Graph, node: Any) -> int:
    """Narrow a node's bounds to those of its options, and return one whose gap covers the node's.

    It has the highest upper bound. For the lax kind, that holds for an action of either state with
    its best answer, and the option is that action's answer with the least lower bound.
    """
    n_actions, options, first = model.rewards.shape[1], graph.options, int(np.int64(node.options))
    decisive, highest = first, -1.0
    for move in range(2 * n_actions if model.lax else n_actions):
        answer = first + move
        if not model.lax:
            lower, upper = options[answer].lower, options[answer].upper
        else:
            lower = upper = np.inf
            start, step = (
                (move * n_actions, 1) if move < n_actions else (move - n_actions, n_actions)
            )
            for at in range(first + start, first + start + step * n_actions, step):
                answer = at if options[at].lower < lower else answer
                lower, upper = min(lower, options[at].lower), min(upper, options[at].upper)
        if lower < np.inf:
            node.lower = max(node.lower, lower)
            decisive, highest = answer if upper > highest else decisive, max(highest, upper)
    node.upper = min(node.upper, highest)
    return decisive


@helper(forceinline=True)
def _value(model: Model, graph: Graph, w: Workspace, costs: Matrix, option: Any) -> tuple[int, int]:
    """Bound an option's δ. Returns the length of the lower bound's coupling, and the work."""
    i, j = model.offsets[option.p], model.offsets[option.q]
    m, n = model.offsets[option.p + 1] - i, model.offsets[option.q + 1] - j
    for k in range(np.uint64(m * n)):
        child = graph.nodes[graph.links[option.links + k]]
        costs[0, k], costs[1, k] = child.upper, child.lower
    gap = abs(model.rewards.flat[option.p] - model.rewards.flat[option.q])
    for side in range(2):  # the upper bound, then the lower
        for k in range(m):
            w.at[k].source, w.at[k].mass = k * n, model.masses[i + k]
        for k in range(n):
            w.at[k].sink, w.at[m + k].mass = k, model.masses[j + k]
        if model.independent:
            cost, length = 0.0, m * n
            for k in range(length):
                w.at[k].row, w.at[k].column = k // n, k % n
                w.at[k].flow = model.masses[i + k // n] * model.masses[j + k % n]
                cost += w.at[k].flow * costs[side, k]
        elif has_closed_form(w, m, n):
            cost, length = closed_form(w, costs[side], m, n)
        else:  # with an empty basis, so that none is kept
            cost, length = simplex(w, costs[side], m, n, -np.inf, graph.slots[:0], False)
        option.lower = gap + model.c_t * cost
        if side == 0:
            option.upper = option.lower
    return length, m * n


@helper(forceinline=True)
def back_up(
    model: Model, graph: Graph, w: Workspace, costs: Matrix, node: Any
) -> tuple[int, int, int]:
    """Value options until the decisive one is fresh. The others' old bounds still hold.

    Returns that option, the length of its coupling in `w`, and the number of links that were read.
    """
    valued, length, work = -1, 0, 0
    while True:
        decisive = _decisive(model, graph, node)
        if decisive == valued:
            return valued, length, work
        length, links = _value(model, graph, w, costs, graph.options[decisive])
        valued, work = decisive, work + links
