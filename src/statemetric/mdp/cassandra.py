"""Cassandra's `.pomdp` and `.mdp` files. A later line overrides an earlier one."""

import math
import re
from collections import defaultdict
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError
from statemetric.files.atomic import PathLike
from statemetric.files.text import read_text
from statemetric.limits import check_memory
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes, checked
from statemetric.mdp.rounding import rows_sum_to_one, sums_to_one

SETS = ("states", "actions", "observations")
KEYWORDS = {*SETS, "discount", "values", "start", "t", "o", "r"}
MOST_NAMES, MOST_PAIRS, MOST_ENTRIES = 1_000_000, 10_000_000, 50_000_000
BYTES_PER_ENTRY = 400  # at the peak, where each is alone in its row
ANY = -1
Row = dict[int, float]  # probabilities by column


class _Statement(NamedTuple):
    keyword: str
    words: list[str]
    lines: list[int]  # of the keyword, then of each word


def _follows_a_sign(s: _Statement, word: str) -> bool:
    """The grammar makes a sign a token of its own. Among names, or after a colon, it is a name."""
    if s.keyword in SETS or s.words[-1:] not in (["+"], ["-"]) or not re.match(r"[\d.]", word):
        return False
    return s.words[-2:-1] != [":"] or s.keyword in ("discount", "start")


def _statements(path: PathLike) -> list[_Statement]:
    tokens = [
        (word, number)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        for word in re.findall(r":|[^\s:]+", line.partition("#")[0])
    ]
    words = [word.lower() for word, _ in tokens] + [""]
    statements: list[_Statement] = []
    for i, (word, line) in enumerate(tokens):
        # After a colon, "R" or "start" is somebody's name.
        opens = words[i] in KEYWORDS and words[i - 1] != ":"
        qualified = words[i] == "start" and words[i + 1] in ("include", "exclude")
        if opens and (words[i + 1] == ":" or qualified):
            statements.append(_Statement(words[i], [], [line]))
        elif not statements:
            raise InputError(
                f'{path}, line {line}: expected a line such as "states: 4", but found {word!r}. '
                "Start a comment with #."
            )
        elif _follows_a_sign(statements[-1], word):
            statements[-1].words[-1] += word
        else:
            statements[-1].words.append(word)
            statements[-1].lines.append(line)
    return statements


class _Entries(NamedTuple):
    """The cells of a table of probabilities with one row per choice."""

    row: NDArray[np.int64]
    column: NDArray[np.int64]
    value: NDArray[np.float64]
    lines: NDArray[np.int64]  # of each row, the one that last wrote to it


class _Reader:
    def __init__(self, path: PathLike) -> None:
        self.path, self.statements = path, _statements(path)
        given: dict[str, _Statement] = {}
        for s in self.statements:
            if s.keyword in (*SETS, "values") and given.get(s.keyword, s).words != s.words:
                raise self.error(s, -1, f'a second "{s.keyword}:" line differs. Remove one.')
            given[s.keyword] = s
        for keyword in SETS[:2]:
            if keyword not in given:
                raise InputError(f'{path} has no "{keyword}:" line. Add their number or names.')
        self.names = {key: self._names(given[key]) if key in given else {} for key in SETS}
        self.n_states, self.n_actions, self.n_symbols = (len(self.names[key]) for key in SETS)
        if self.n_states * self.n_actions > MOST_PAIRS:
            raise InputError(
                f"{path} passes the limit of {MOST_PAIRS:,} pairs of state and action."
            )
        self.start = self._start(given["start"]) if "start" in given else None
        self.sign = self._sign(given["values"]) if "values" in given else 1
        if "discount" in given:
            self._numbers(given["discount"], 1, (1,))

    def error(self, s: _Statement, word: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {s.lines[min(word + 1, len(s.words))]}: {problem}")

    def _names(self, s: _Statement) -> dict[str, int]:
        names = s.words[1:]
        if len(names) == 1 and names[0].isdecimal():
            if float(names[0]) > MOST_NAMES:
                raise self.error(s, 1, f"the limit is {MOST_NAMES:,} {s.keyword}.")
            names = [str(i) for i in range(int(names[0]))]
        if not names or len(set(names)) < len(names) or ":" in names:
            raise self.error(s, 0, f"give the number of {s.keyword}, or a distinct name for each.")
        return {name: i for i, name in enumerate(names)}

    def _sign(self, s: _Statement) -> int:
        word = " ".join(s.words[1:]).lower().removesuffix("s")
        if word not in ("reward", "cost"):
            raise self.error(s, 1, 'values must be "reward" or "cost".')
        return 1 if word == "reward" else -1

    def _index(self, s: _Statement, at: int, kind: str) -> int:
        word, names = s.words[at] if at < len(s.words) else "", self.names[kind]
        if word == "*":
            return ANY
        if word in names or (word.isdecimal() and float(word) < len(names)):
            return names[word] if word in names else int(word)
        raise self.error(
            s, at, f"{word!r} is not one of the {len(names)} {kind}. Check its spelling."
        )

    def _numbers(self, s: _Statement, at: int, shape: tuple[int, ...]) -> NDArray[np.float64]:
        values = []
        for i, word in enumerate(s.words[at:], at):
            try:
                values.append(float(re.sub(r"^([+-]?\d+),(?!\d{3}$)|^(0),", r"\1\2.", word)))
            except ValueError:
                raise self.error(s, i, f"expected a number, but found {word!r}.") from None
        if len(values) != (count := math.prod(shape)):
            raise self.error(s, at, f"this entry needs {count} numbers, but has {len(values)}.")
        return np.reshape(values, shape)

    def _start(self, s: _Statement) -> NDArray[np.float64]:
        form, at = s.words[0].lower(), 1 if s.words[0] == ":" else 2
        words, n = s.words[at:], self.n_states
        named = all(word in self.names["states"] and not word.isdecimal() for word in words)
        if [word.lower() for word in words] == ["uniform"] or (n == 1 and form == ":"):
            weights = np.ones(n)
        elif form == ":" and not named and (len(words) == n or not "".join(words).isdecimal()):
            weights = self._numbers(s, at, (n,))
            if not rows_sum_to_one(weights[None])[0]:
                raise self.error(s, -1, "the start probabilities must be at least 0 and sum to 1.")
        else:
            listed = [self._index(s, i, "states") for i in range(at, len(s.words))]
            weights = (np.isin(np.arange(n), listed) != (form == "exclude")).astype(np.float64)
        if not weights.any():
            raise self.error(s, -1, "there is no state to start in.")
        return weights / weights.sum()

    def _fields(self, s: _Statement, kinds: tuple[str, ...]) -> tuple[list[int], int]:
        """The indices between colons, and where the values begin."""
        fields: list[int] = []
        while len(fields) < len(kinds) and s.words[2 * len(fields) : 2 * len(fields) + 1] == [":"]:
            fields.append(self._index(s, 2 * len(fields) + 1, kinds[len(fields)]))
        return fields, 2 * len(fields)

    def _check_room(self, s: _Statement, held: int, more: int) -> None:
        if held + more > MOST_ENTRIES:
            raise self.error(s, -1, f"the MDP passes the limit of {MOST_ENTRIES:,} entries.")
        if held >> 16 != (held + more) >> 16:  # not at every line of a long file
            what = f"{self.path}, line {s.lines[0]}: an MDP of {held + more:,} entries"
            check_memory(BYTES_PER_ENTRY * (held + more), what, "Use a smaller MDP.")

    def _rows(self, s: _Statement, fields: list[int], at: int, width: int) -> list[Row]:
        """The cells that an entry writes: one row for all its states, or a row for each."""
        word = " ".join(s.words[at : at + 2]).lower()
        if len(fields) == 3:
            value = float(self._numbers(s, at, ()))
            if fields[2] != ANY:
                return [{fields[2]: value}]
            rows = np.full(width, value)
        elif word == "identity" and width == self.n_states:
            return [{i: 1.0} for i in range(width)]
        elif word == "uniform" or (word == "reset" and s.keyword == "t"):
            start = self.start if word == "reset" else None
            rows = np.full(width, 1 / width) if start is None else start
        else:
            rows = self._numbers(s, at, (width,) if len(fields) == 2 else (self.n_states, width))
        matrix = rows.reshape(-1, width)
        return [{i: row[i] for i in np.flatnonzero(row).tolist()} for row in matrix]

    def probabilities(self, keyword: str, kind: str) -> _Entries:
        width, held = len(self.names[kind]), 0
        table = defaultdict[int, Row](dict)
        lines = np.zeros(self.n_states * self.n_actions, np.int64)
        for s in (s for s in self.statements if s.keyword == keyword):
            fields, at = self._fields(s, ("actions", "states", kind))
            action, state, column = [*fields, ANY, ANY][:3]
            actions = range(self.n_actions) if action == ANY else [action]
            states = range(self.n_states) if state == ANY else [state]
            rows = self._rows(s, fields, at, width)
            more = len(actions) * sum(len(rows[i % len(rows)]) or 1 for i in states)
            self._check_room(s, held, more)
            held += more
            for i, a in product(states, actions):
                choice, row = i * self.n_actions + a, i % len(rows)
                if column == ANY:
                    table[choice].clear()
                table[choice].update(rows[row])
                lines[choice] = s.lines[min(1 + at + row * width, len(s.words))]
        return _Entries(
            np.repeat(np.fromiter(table, np.int64), list(map(len, table.values()))),
            np.fromiter(chain.from_iterable(table.values()), np.int64),
            np.fromiter(chain.from_iterable(map(dict.values, table.values())), np.float64),
            lines,
        )

    def emissions(self) -> sparse.csr_array | None:
        if not self.n_symbols:
            for s in (s for s in self.statements if s.keyword == "o"):
                raise self.error(s, -1, 'an O entry needs an "observations:" line.')
            return None
        row, symbol, probability, lines = self.probabilities("o", "observations")
        for wrong in np.flatnonzero(~sums_to_one(row, probability, len(lines)))[:1]:
            state = list(self.names["states"])[wrong // self.n_actions]
            action = list(self.names["actions"])[wrong % self.n_actions]
            line = f", line {lines[wrong]}" if lines[wrong] else ""
            raise InputError(
                f'{self.path}{line}: the observation probabilities of state "{state}", action '
                f'"{action}" must be at least 0 and sum to 1. Add or correct its O entries.'
            )
        probability /= np.bincount(row, probability)[row]
        return sparse.csr_array((probability, (row, symbol)), (len(lines), self.n_symbols))

    def rewards(self, o: Outcomes, emissions: sparse.csr_array | None) -> NDArray[np.float64]:
        """Per outcome, averaged over observations. Only transitions that can happen are stored."""
        state, action = np.divmod(o.choice, self.n_actions)
        offsets = np.searchsorted(state, np.arange(self.n_states + 1))
        entries = [
            (s, *self._fields(s, ("actions", "states", "states", "observations")))
            for s in self.statements
            if s.keyword == "r"
        ]
        varies = emissions is not None and any([*f, 0, 0, 0][3] != ANY for _, f, _ in entries)
        if varies:
            what = f"{self.path}: a reward for each outcome and observation"
            check_memory(24 * len(state) * self.n_symbols, what, "Give * for the observation.")
        values = np.zeros((len(state), self.n_symbols if varies else 1))
        for s, fields, at in entries:
            shape = (self.n_states, self.n_states, max(self.n_symbols, 1), 1)[len(fields) - 1 :]
            numbers = self._numbers(s, at, shape)
            if not np.isfinite(numbers).all():
                raise self.error(s, at, "rewards must be finite numbers.")
            a, i, j, symbol = [*fields, ANY, ANY, ANY][:4]
            rows = np.arange(len(state)) if i == ANY else np.arange(offsets[i], offsets[i + 1])
            rows = rows[
                ((a == ANY) | (action[rows] == a)) & ((j == ANY) | (o.next_state[rows] == j))
            ]
            free = (state[rows], o.next_state[rows])[len(fields) - 1 :]
            values[rows, slice(None) if symbol == ANY else symbol] = (
                numbers[free][..., 0] if len(fields) < 4 else numbers[0]
            )
        if varies and emissions is not None:
            values = emissions[o.next_state * self.n_actions + action].multiply(values)
        return self.sign * values.sum(1) + 0.0


def read_cassandra(path: PathLike, unseen: str | None) -> MDP:
    """The underlying MDP, with a POMDP's observation model beside it. Costs are negated."""
    reader = _Reader(path)
    states, actions = tuple(reader.names["states"]), tuple(reader.names["actions"])
    choice, next_state, probability, lines = reader.probabilities("t", "states")
    outcomes = Outcomes.of(choice, next_state, probability, 0.0)
    outcomes = checked(outcomes, states, actions, path, lines[choice], unseen or "error")
    emissions = reader.emissions()
    outcomes = outcomes._replace(reward=reader.rewards(outcomes, emissions))
    return MDP(states, actions, outcomes, reader.start, emissions=emissions)
