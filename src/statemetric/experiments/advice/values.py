"""Three other ways than fitted Q evaluation to predict returns, from the same features."""

import numpy as np

from statemetric.scores.values import GAMMA, HORIZON, Array, Model, Values, fitted_q_evaluation

TRIED_ACTIONS = 4  # for a maximum over continuous actions


def monte_carlo(v: Values, fitted: Array, tested: Array) -> Array:
    """A regression on the returns themselves."""
    rows = fitted[v.whole[fitted]]
    return v.x[tested] @ v.ridge(rows)(v.returns[rows])


def fitted_q_iteration(v: Values, fitted: Array, tested: Array) -> Array:
    """The values of a greedy policy."""
    rows = v.with_next_step(fitted)
    taken, after = v.actions[rows], v.z[rows + 1]
    tried = np.unique(taken, axis=0) if v.discrete else v.rng.choice(taken, TRIED_ACTIONS)
    following = [v.features(after, np.tile(action, (len(rows), 1))) for action in tried]
    return v.x[tested] @ v.bootstrapped(rows, following)


def latent_model(v: Values, fitted: Array, tested: Array) -> Array:
    """A model of the next latent, the reward and termination, run on the recorded actions."""
    rows = v.with_next_step(fitted)
    weights = v.ridge(rows)(np.c_[v.z[rows + 1] - v.z[rows], v.rewards[rows], v.goes_on[rows]])
    z, total, discount = v.z[tested], np.zeros(len(tested)), np.ones(len(tested))
    for k in range(HORIZON):
        # The padding after an episode's end would give that end away.
        at = np.where(k < v.left[tested], tested + k, v.rng.choice(rows, len(tested)))
        predicted = v.features(z, v.actions[at]) @ weights
        total += discount * predicted[:, -2]
        z, discount = z + predicted[:, :-2], discount * GAMMA * predicted[:, -1].clip(0, 1)
    return total


MODELS: dict[str, Model] = {
    model.__name__: model
    for model in (fitted_q_evaluation, fitted_q_iteration, monte_carlo, latent_model)
}
