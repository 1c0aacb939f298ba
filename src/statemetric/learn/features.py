"""Terms that make features hold what actions move or rewards depend on, and nothing else.

A temporal loss finds the slowest thing in view, which may be a distractor. So temporal losses and
bootstrapped distances read these features and send no gradient into them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from statemetric.errors import InputError, check_count
from statemetric.learn.batch import Batch, sent
from statemetric.learn.objective import Setup, Terms, head

FEATURES, HORIZON, GAMMA, RATE, WEIGHT_DECAY = 16, 4, 0.8, 5e-3, 0.3
RIDGE = 0.02  # as a share of a step's mean square: a direction that moves less than this is unused
USUAL_STEPS, JUMP = 0.94, 3  # a squared error this many times that quantile is a jump
JITTER = 0.1  # of a step
LONGEST_HORIZON = 100


def check_horizon(horizon: int) -> None:
    check_count("horizon", horizon)
    if horizon > LONGEST_HORIZON:
        raise InputError(f"horizon is {horizon:,}; the limit is {LONGEST_HORIZON:,}.")


def unexplained_share(errors: Tensor, baseline_errors: Tensor) -> Tensor:
    """The mean, over k independent directions, of one variance over the other. Both are (n, k).

    Copies of a good feature count once, and shrinking gains nothing, so each further direction
    has to find something else that the first model predicts and the baseline does not.
    """
    ridge = RIDGE * torch.eye(errors.shape[1], device=errors.device)
    left, whole = (e.T @ e / len(e) + ridge for e in (errors, baseline_errors))
    return torch.linalg.solve_ex(whole, left)[0].diagonal().mean()


@torch.no_grad()
def jump_weights(errors: Tensor) -> Tensor:
    """(n, 1): below 1 for the few largest errors, so that a goal which moves rarely may stay."""
    ridge = RIDGE * torch.eye(errors.shape[1], device=errors.device)
    whitened = torch.linalg.solve_ex(errors.T @ errors / len(errors) + ridge, errors.T)[0].T
    sizes = (whitened * errors).sum(1, keepdim=True) + 1e-12
    return (JUMP * sizes.quantile(USUAL_STEPS) / sizes).clamp(max=1)


def jittered(features: Tensor, batch: Batch) -> Tensor:
    """Without gradient, and blurred so that no faint trace of a distractor can be magnified."""
    features = features.detach()
    step = (features[1] - features[0]).square().mean().sqrt()
    noise = sent(torch.randn(features.shape, generator=batch.generator), features.device)
    return features + JITTER * step * noise


def td_pair(values: Tensor, batch: Batch, gamma: float) -> tuple[Tensor, Tensor]:
    """Q-learning's prediction and target; with one output, those of policy evaluation."""
    now, then = values
    found = (now * batch.actions[0]).sum(1) if now.shape[1] > 1 else now[:, 0]
    return found, batch.rewards[0] + gamma * then.detach().amax(1) * ~batch.ends[0]


@dataclass(frozen=True)
class Weights:
    action: float = 1.0
    motion: float = 1.0
    value: float = 3.0


class Heads(nn.Module):
    """From features (3, size, k) of `multi_step_triples` to terms.

    With `contrast`, only such motion counts as the action taken predicts better than another.
    """

    def __init__(self, setup: Setup, k: int, weights: Weights, gamma: float, contrast: bool):
        super().__init__()
        self._weights, self._gamma, self._contrast = weights, gamma, contrast
        self._discrete, actions = setup.discrete, max(setup.action_size, 1)
        self.inverse = head(setup, 2 * k + 1, 64, actions)
        self.motion = head(setup, k + actions, 128, k)
        # A model that starts out wrong is most quickly put right by features that never move.
        self.motion[-1].get_parameter("weight").data.zero_()
        self.values = head(setup, k, 64, actions if setup.discrete else 1)

    def forward(self, features: Tensor, batch: Batch) -> Terms:
        mean = features.mean((0, 1))
        variance = (features - mean).square().mean() + 1e-8
        # The other terms ignore place and size, which what reads the features cannot do.
        terms = {"scale": 0.1 * (mean.square().mean() + variance.log().square())}
        features = (features - mean) / variance.sqrt()
        # Without actions, each step counts as having taken the only one.
        actions = (
            batch.actions[0] if batch.actions.numel() else features.new_ones(len(features[0]), 1)
        )
        changes = features[1:] - features[0]
        changes = changes / (changes[0].square().mean() + 1e-8).sqrt()
        if not self._discrete:
            actions = (actions - actions.mean(0)) / (actions.std(0, correction=0) + 1e-8)
        if weight := self._weights.action:
            terms["action"] = weight * self._action(features[0], changes, actions, batch)
        if weight := self._weights.motion:
            terms["motion"] = weight * self._motion(features[0], changes[0], actions)
        if weight := self._weights.value:
            terms["value"] = weight * mse_loss(
                *td_pair(self.values(features[:2]), batch, self._gamma)
            )
        return terms

    def _action(self, now: Tensor, changes: Tensor, actions: Tensor, batch: Batch) -> Tensor:
        """The first action, from the change over one step and over several."""
        inverse_offset = 1 / batch.offsets[1:, :, None].clamp(min=1)
        predicted = self.inverse(
            torch.cat([now.expand_as(changes), changes, inverse_offset], 2)
        ).flatten(0, 1)
        return (cross_entropy if self._discrete else mse_loss)(predicted, actions.repeat(2, 1))

    def _motion(self, now: Tensor, step: Tensor, actions: Tensor) -> Tensor:
        errors, baseline = step - self.motion(torch.cat([now, actions], 1)), step
        if self._contrast:
            with torch.no_grad():
                otherwise = self.motion(torch.cat([now, actions.roll(1, 0)], 1))
            baseline = step - otherwise
        weights = jump_weights(errors)
        return unexplained_share(weights * errors, weights * baseline)
