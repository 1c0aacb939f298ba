"""One update of any method, and all the state that the next one depends on."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from statemetric.encoders.migration import objective_key
from statemetric.encoders.networks import seeded
from statemetric.errors import InputError
from statemetric.learn.batch import Batch
from statemetric.learn.checkpoints import State
from statemetric.learn.objective import Objective, Terms

CURVE_POINTS = 50


class Diverged(InputError):
    """A loss is not finite. The weights are as they were before that update."""


def _first_divergence(losses: Mapping[int, Terms]) -> Diverged:
    step = next(step for step, terms in losses.items() if not terms["total"].isfinite())
    name, value = next((k, v.item()) for k, v in losses[step].items() if not v.isfinite())
    return Diverged(f"Training stopped at step {step}: the {name} loss is {value}.")


@dataclass(frozen=True)
class Optimisation:
    steps: int
    rate: float
    anneal: bool
    weight_decay: float

    def rate_at(self, progress: float) -> float:
        return self.rate * min(1, 2 * (1 - progress)) if self.anneal else self.rate


class Trainer:
    def __init__(self, name: str, optimisation: Optimisation, objective: Objective) -> None:
        self.name, self.optimisation, self.objective, self.step = name, optimisation, objective, 0
        self.curve: list[dict[str, float]] = []
        self._unread: dict[int, Terms] = {}  # by step, the losses that nobody has waited for
        self._trained = [p for p in objective.parameters() if p.requires_grad]
        if not self._trained:
            raise InputError(f"The network has no weights that {name} could train.")
        self._optimiser = torch.optim.AdamW(
            self._trained, optimisation.rate, weight_decay=optimisation.weight_decay, fused=True
        )

    @torch.enable_grad()
    def update(self, batch: Batch, wait: bool = True) -> Terms:
        """Without `wait` the host runs ahead of a GPU, and a later update reports divergence."""
        # A user's dropout or noise draws from the global generators.
        with seeded(batch.generator.initial_seed() + 1):
            terms = self._checked(self._terms(batch))
        loss = torch.stack(list(terms.values())).sum()
        self._unread[self.step] = {k: v.detach() for k, v in (terms | {"total": loss}).items()}
        # The fused optimiser skips its step while this flag is set, as it does for a GradScaler.
        flags = vars(self._optimiser)
        flags["found_inf"] = (flags.get("found_inf", 0) + ~loss.isfinite()).bool().float()
        on_curve = self.step % max(1, self.optimisation.steps // CURVE_POINTS) == 0
        if wait or on_curve:
            unread, self._unread = self._unread, {}
            if flags.pop("found_inf"):
                raise _first_divergence(unread)
        if not loss.requires_grad:
            raise InputError(f"The loss of {self.name} does not depend on any weight.")
        if on_curve:
            self.curve.append({"step": self.step} | {k: v.item() for k, v in terms.items()})
        self._optimiser.param_groups[0]["lr"] = self.optimisation.rate_at(batch.progress)
        # A live network's own gradients are put back, as its agent may not have applied them yet.
        pending = [p.grad for p in self._trained]
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        for parameter, gradient in zip(self._trained, pending, strict=True):
            parameter.grad = gradient
        self.objective.update_targets()
        self.step += 1
        return terms

    def _terms(self, batch: Batch) -> object:
        """An error in a user's loss keeps its traceback, which points at their line."""
        try:
            return self.objective(batch)
        except (IndexError, RuntimeError) as error:
            fields = ("actions", "rewards", "distances")
            if empty := [f"batch.{name}" for name in fields if not getattr(batch, name).numel()]:
                error.add_note(f"Empty, since the method's needs omit them: {', '.join(empty)}.")
            raise
        except (TypeError, AttributeError, KeyError) as error:
            if self.objective.encoder.memory is not None:
                error.add_note("With memory, batch.inputs is a dict that encoder.network reads.")
            raise

    def _checked(self, terms: object) -> Terms:
        terms = {"loss": terms} if isinstance(terms, Tensor) else terms
        if not isinstance(terms, Mapping) or not terms:
            raise InputError(
                f"The loss of {self.name} gave {terms!r:.60}, not a dict of named tensors."
            )
        if "step" in terms:
            raise InputError(f'The curve counts by "step". Rename that term of {self.name}.')
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.numel() != 1:
                found = f"has shape {tuple(term.shape)}" if isinstance(term, Tensor) else "is none"
                raise InputError(
                    f"Each term of {self.name} must be a tensor of one number, but "
                    f"{name!r} {found}. Take its mean."
                )
        return {str(name): term.reshape(()) for name, term in terms.items()}

    def state_dict(self) -> State:
        tensors = {f"model/{name}": value for name, value in self.objective.state_dict().items()}
        for number, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": value for name, value in moments.items()}
        arrays = {name: value.cpu().numpy().copy() for name, value in tensors.items()}
        return State(arrays, {"step": self.step, "curve": list(self.curve)})

    def load_state_dict(self, state: State) -> None:
        weights, optimiser = {}, self._optimiser.state_dict()
        for key, array in state.arrays.items():
            part, _, name = key.partition("/")
            value = torch.tensor(array)
            if part == "model":
                weights[objective_key(name, self.objective)] = value
                continue
            number, _, moment = name.partition("/")
            if value.ndim:  # the fused update walks raw memory, so lay it out as its weight is
                value = torch.empty_like(self._trained[int(number)]).copy_(value)
            optimiser["state"].setdefault(int(number), {})[moment] = value
        self.objective.load_state_dict(weights)
        self._optimiser.load_state_dict(optimiser)
        self.step, self.curve = int(state.facts["step"]), list(state.facts["curve"])
