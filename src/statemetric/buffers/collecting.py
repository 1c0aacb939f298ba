"""Running a policy in an environment, and keeping what happened."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import NDArray

from statemetric import progress
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Rows, may_be_stack, stack
from statemetric.buffers.rows import Stacks
from statemetric.envs.checks import check_space, check_step, holds_nan
from statemetric.envs.groups import Event, Group, Observed, group_of
from statemetric.envs.spaces import categories_of
from statemetric.errors import InputError, check_count, notice
from statemetric.limits import check_memory

# From observations, and which of them start an episode, to actions.
Actor = Callable[[Any, NDArray[np.bool_]], Any]


class _Recorder:
    """One environment's episodes, until it has made its share of the steps."""

    def __init__(self, name: str, share: int, stacked: bool) -> None:
        self.name, self.left, self._episodes, self._first = name, share, 0, 0
        self.frames: list[NDArray[Any]] | None = [] if stacked else None
        self.rows: list[Observed] = []  # with `frames`, an observation is its frames' numbers
        self.starts: list[bool] = []
        self.steps: list[tuple[Any, float, bool]] = []  # action, reward, terminated

    def record(self, action: Any, event: Event) -> None:
        # An environment may hand out the same array again with new contents.
        if event.next_obs is not None and self.left:
            self.left -= 1
            reward = self._add(event.next_obs, event.reward)
            self.steps.append((copy.deepcopy(action), reward, bool(event.terminated)))
        if event.reset_obs is not None and self.left:
            self._episodes, self._first = self._episodes + 1, len(self.rows)
            self._add(event.reset_obs)

    def bytes_per_step(self) -> int:
        before, now = (row.observation for row in self.rows[-2:])
        if self.frames is None:
            return stack([now]).nbytes
        return self.frames[0].nbytes * (1 if before[1:] == now[:-1] else len(now))

    def _add(self, observed: Observed, reward: Any = 0.0) -> float:
        time = len(self.rows) - self._first
        kept = observed.observation
        if self.frames is not None:
            kept = _add_frames(self.frames, kept, self.rows[-1].observation[1:] if time else [])
        self.rows.append(copy.deepcopy(observed._replace(observation=kept)))
        self.starts.append(time == 0)
        when = f" after {time} steps of episode {self._episodes}"
        return check_step(self.name, observed.observation, reward, when)


def _add_frames(frames: list[NDArray[Any]], images: Any, shifted: list[int]) -> list[int]:
    """The numbers of `images` among `frames`. Those that `shifted` predicts are not added again."""
    numbers: list[int] = []
    for i, image in enumerate(images):
        likely = shifted[i : i + 1] if shifted else numbers[-1:]  # a reset repeats its frame
        if not likely or not np.array_equal(frames[likely[0]], image):
            likely = [len(frames)]
            frames.append(np.array(image))
        numbers += likely
    return numbers


def _observations(recorders: list[_Recorder]) -> Rows:
    if recorders[0].frames is None:
        return stack([row.observation for recorder in recorders for row in recorder.rows])
    frames, numbers = list[NDArray[Any]](), []
    for recorder in recorders:
        numbers.append(len(frames) + stack([row.observation for row in recorder.rows]))
        frames += recorder.frames or []
    rows = np.concatenate(numbers)
    within = np.concatenate([np.logical_not(recorder.starts) for recorder in recorders])[1:]
    if np.array_equal(rows[1:, :-1][within], rows[:-1, 1:][within]):
        return Stacks(stack(frames), rows)
    return stack([frames[number] for number in rows.ravel()]).reshape(*rows.shape, *frames[0].shape)


def _as_buffer(recorders: list[_Recorder], group: Group) -> Buffer:
    rows = [row for recorder in recorders for row in recorder.rows]
    starts = np.array([start for recorder in recorders for start in recorder.starts])
    steps, columns = [step for recorder in recorders for step in recorder.steps], dict[str, Any]()
    for i, name in enumerate(("actions", "rewards", "terminations")):
        column = stack([step[i] for step in steps])
        columns[name] = np.zeros((len(rows), *column.shape[1:]), column.dtype)
        columns[name][~np.roll(starts, -1)] = column
    buffer = Buffer(
        _observations(recorders),
        starts,
        **columns,
        categories=categories_of(group.observation_space),
        action_categories=categories_of(group.action_space),
    )
    return labelled(buffer, group.name, [row[1:] for row in rows])


def _random_actions(space: gym.Space[Any], seed: np.random.SeedSequence) -> Iterator[Any]:
    (space := copy.deepcopy(space)).seed(int(seed.generate_state(1)[0]))
    while True:
        yield int(space.sample()) if isinstance(space, Discrete) else space.sample()


def labelled(buffer: Buffer, name: str, labels: list[tuple[Any, int | None]]) -> Buffer:
    """With each row's factors and state, if the environment `name` always gave them."""
    columns: dict[str, Any] = {}
    for kind, rows in zip(("factors", "states"), zip(*labels, strict=True), strict=True):
        given = sum(row is not None for row in rows)
        if given == len(rows):
            columns[kind] = rows
        elif given:
            notice(
                f"{name} gave its {kind} in {given:,} of {len(rows):,} rows; none were kept. "
                "If a wrapper adds them, put it outside any that drops `info`."
            )
    if isinstance((rows := columns.get("factors", [None]))[0], Mapping):
        columns["factors"] = {key: [row.get(key) for row in rows] for key in rows[0]}
    return replace(buffer, **columns)


def _called(policy: Any, obs: Any) -> Any:
    try:
        return policy(obs)
    except TypeError as error:
        if not hasattr(policy, "state_dict"):
            raise
        raise InputError(
            f"The policy is a torch module, and failed on a NumPy observation ({error}). "
            "Give a function that makes a tensor of it, and turns the output into an action."
        ) from error


def as_actor(policy: Any) -> Actor | None:
    if hasattr(policy, "predict"):  # sampling would use NumPy's global generator
        return lambda obs, _: policy.predict(obs, deterministic=True)[0]
    if callable(policy):
        return lambda obs, _: _called(policy, obs)
    if policy is None:
        return None
    raise InputError(f"policy must be a function or have a predict method; got {policy!r:.60}.")


def _checked(action: Any, space: gym.Space[Any]) -> Any:
    if hasattr(action, "detach"):
        action = action.detach().cpu().numpy()
    discrete = isinstance(space, Discrete | MultiDiscrete | MultiBinary)
    try:
        if isinstance(space, Discrete):
            action = np.asarray(action).tolist()
        elif discrete or isinstance(space, Box):
            action = _in_shape(np.asarray(action), space.shape or ())
            if discrete and (action == action // 1).all():  # Stable-Baselines3 gives floats
                action = action.astype(space.dtype)
        fits = not holds_nan(action) and (not discrete or space.contains(action))
    except ValueError:
        fits = False
    if not fits:
        raise InputError(
            f"The policy gave {action!r:.60}, not in {space}. It must give the action alone; "
            "for an agent's predict, give the agent itself."
        )
    return action


def _in_shape(action: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """One number may stand for all, and a batch of one for its member."""
    if action.dtype.kind not in "biuf":
        raise ValueError(action.dtype)
    return np.full(shape, action.ravel()[0]) if action.size == 1 else action.reshape(shape)


def check_fits(row_bytes: int, steps: int) -> None:
    check_memory(2 * steps * (row_bytes + 200), f"Collecting {steps:,} steps", "Collect fewer.")


def run(group: Group, steps: int, seed: int, actor: Actor | None) -> Buffer:
    """`steps` transitions in all, of which the sub-environments take equal shares."""
    check_count("steps", steps)
    check_count("seed", seed, 0)
    check_space(group.name, "observation", group.observation_space)
    check_space(group.name, "action", space := group.action_space)
    steps, seed, n = int(steps), int(seed), group.size  # Gymnasium refuses NumPy's integers
    random = [_random_actions(space, own) for own in np.random.SeedSequence(seed).spawn(n)]
    stacked = may_be_stack(group.observation_space.shape or ())
    recorders = [_Recorder(group.name, len(range(i, steps, n)), stacked) for i in range(n)]
    first = group.reset(seed)
    events, actions = [Event(reset_obs=observed) for observed in first], [None] * n
    with progress.task("Collecting", steps) as report:
        while True:
            for recorder, action, event in zip(recorders, actions, events, strict=True):
                recorder.record(action, event)
            report(steps - (left := sum(recorder.left for recorder in recorders)))
            if len(recorders[0].rows) == 2:
                check_fits(recorders[0].bytes_per_step(), steps)
            if not left:
                break
            if actor is None:  # a step that only resets draws nothing, so all modes act alike
                members = zip(random, group.autoreset, actions, strict=True)
                actions = [last if reset else next(own) for own, reset, last in members]
            elif not all(group.autoreset):
                starts = np.array([event.reset_obs is not None for event in events])
                chosen = group.each_action(actor(group.obs, starts))
                actions = [_checked(action, space) for action in chosen]
            events = group.step(actions)
    return _as_buffer(recorders, group)


def collect_from(
    env: Any, steps: int, seed: int, policy: Any = None, own_starts: bool = False
) -> Buffer:
    return run(group_of(env, own_starts), steps, seed, as_actor(policy))
