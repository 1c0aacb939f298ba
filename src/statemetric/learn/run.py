"""The training loop that every method shares."""

import hashlib
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric import progress
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, chunks, describe, row_bytes, take
from statemetric.buffers.window import choose_window
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import Columns, to_tensors
from statemetric.encoders.networks import NETWORKS, Architecture, initialised, pick_device
from statemetric.errors import InputError, check_choice, check_count
from statemetric.learn import checkpoints
from statemetric.learn.settings import settings_from
from statemetric.methods.base import Batch, Context, Method

SECONDS_BETWEEN_CHECKPOINTS = 10.0
CURVE_POINTS = 50


class Run:
    """Can be advanced in stretches. Each step draws from its own seeded generators."""

    def __init__(
        self, buffer: Buffer, method: Method, seed: int, device: str, given: Mapping[str, Any]
    ) -> None:
        check_count("seed", seed, 0)
        self.buffer, self.method, self.seed = buffer, method, int(seed)
        self.device, self.step = pick_device(device), 0
        s = settings_from({**method.defaults, **given})
        fixed = self.method.defaults.get("network")
        check_choice("network", s.network, [fixed] if fixed else NETWORKS)
        parts = describe(buffer.observations, buffer.categories, s.layout)
        if self.method.loss is None:
            s = replace(s, steps=0)
        if method.timed and s.window is None and (method.metric or not s.supervised):
            s = replace(s, window=choose_window(buffer, parts))
        if s.batch is None:
            s = replace(s, batch=_default_batch(buffer, parts))
        self.settings, self._sample = s, self.method.sampler(buffer, s)
        self.context = Context(buffer, s)

        generator = torch.Generator().manual_seed(self.seed % 2**63)
        architecture = Architecture(
            s.network, s.latents, s.width, s.largest_side, method.variational, method.normalised
        )
        self.encoder = Encoder(parts, architecture, generator)
        sample = _sample_of(buffer, math.prod(self.encoder.inputs.shape))
        columns = self.encoder.inputs.checked(sample)
        if s.standardise:
            self.encoder.inputs.standardise(columns)
        data = f"{len(buffer)} rows, {hashlib.sha256(sample.tobytes()).hexdigest()[:16]}"
        self._run = {"method": method.name, "seed": self.seed, **asdict(s), "buffer": data}
        self._head = initialised(lambda: method.head(self.context, self.encoder), generator)
        self._model = nn.ModuleDict({"encoder": self.encoder, "head": self._head})
        self._model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._curve: list[dict[str, float]] = []
        if s.steps:
            trained = [p for p in self._model.parameters() if p.requires_grad]
            self._optimiser = torch.optim.AdamW(
                trained, s.rate, weight_decay=s.weight_decay, fused=True
            )
            self._fetch = _fetcher(buffer, self.device)

    def _terms(self) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, self.step])
        rows = self._sample(rng, self.settings.batch or 0)
        distinct, index = np.unique(self.buffer.first_alike[rows], return_inverse=True)
        inputs = self.encoder.inputs(self._fetch(distinct))
        mixed = self.device.type == "cuda" and torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
            batch = Batch(
                self.context,
                self.encoder,
                self._head,
                rows,
                inputs,
                self.encoder.network(inputs).float(),
                torch.from_numpy(index.reshape(rows.shape)).to(self.device),
                self.step / self.settings.steps,
                torch.Generator().manual_seed(int(rng.integers(2**63))),
            )
            assert self.method.loss is not None
            return self.method.loss(batch)

    @torch.enable_grad()
    def advance(self, until: int | None = None, checkpoint: Path | None = None) -> None:
        until = self.settings.steps if until is None else until
        if until and checkpoint and checkpoint.exists():
            facts = checkpoints.restore(checkpoint, self._model, self._optimiser, self._run)
            self.step, self._curve = facts["step"], facts["curve"]
        saved, every = -math.inf, max(1, self.settings.steps // CURVE_POINTS)
        with progress.task(f"Training {self.method.name}", until) as report:
            while self.step < until:
                terms = self._terms()
                loss = torch.stack(list(terms.values())).sum()
                if not loss.isfinite():
                    raise InputError(self._divergence(terms, checkpoint))
                # Only weights that have just given a finite loss are ever saved.
                if checkpoint and time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
                    facts = {"run": self._run, "step": self.step, "curve": self._curve}
                    checkpoints.save(checkpoint, self._model, self._optimiser, facts)
                    saved = time.monotonic()
                if self.step % every == 0:
                    self._curve.append(
                        {"step": self.step} | {k: v.item() for k, v in terms.items()}
                    )
                if self.settings.anneal:
                    left = 1 - self.step / self.settings.steps
                    self._optimiser.param_groups[0]["lr"] = self.settings.rate * min(1, 2 * left)
                self._optimiser.zero_grad()
                loss.backward()
                self._optimiser.step()
                self.step += 1
                report(self.step)

    def _divergence(self, terms: dict[str, Tensor], checkpoint: Path | None) -> str:
        name, value = next(
            ((k, v.item()) for k, v in terms.items() if not v.isfinite()), ("total", math.inf)
        )
        cause = f"The weights diverged; try a rate below {self.settings.rate:g}."
        for rows in chunks(self.buffer.observations):
            for column in to_tensors(take(self.buffer.observations, rows)).values():
                if not (finite := column.isfinite().reshape(len(column), -1).all(1)).all():
                    row = rows.start + int(finite.int().argmin())
                    cause = f"Observation {row} holds NaN or infinity; fix it."
        kept = (
            f" The last good checkpoint is {checkpoint}."
            if checkpoint and checkpoint.exists()
            else ""
        )
        return f"Training stopped at step {self.step}: the {name} loss is {value}. {cause}{kept}"

    def result(self) -> Encoder:
        self.encoder.info = {
            "method": self.method.name,
            "seed": self.seed,
            "settings": asdict(self.settings),
            "curve": self._curve,
        }
        self.encoder.zero_grad()
        # The layout that a loaded encoder has, so that the two give the very same numbers.
        return self.encoder.to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


def _sample_of(buffer: Buffer, features: int) -> NDArray[Any]:
    """The same few megabytes of observations for every seed."""
    fitting = (1 << 23) // max(row_bytes(buffer.observations), features)
    count = min(len(buffer), 5000, max(50, fitting))
    rows = np.random.default_rng(0).choice(len(buffer), count, replace=False)
    return take(buffer.observations, np.sort(rows))


def _default_batch(buffer: Buffer, parts: tuple[Part, ...]) -> int:
    """Time is a noisy teacher, so batches are large wherever observations are small or repeat."""
    small = sum(part.categories or math.prod(part.shape) for part in parts) <= 256
    return 512 if small or len(np.unique(buffer.first_alike)) <= 256 else 64


def _fetcher(buffer: Buffer, device: torch.device) -> Callable[[NDArray[np.int64]], Columns]:
    """Read rows from the GPU's own copy of the observations, where one fits."""
    observations = buffer.observations
    size = len(buffer) * row_bytes(observations)
    if device.type == "cpu" or size > torch.cuda.mem_get_info(device)[0] / 4:
        return lambda rows: to_tensors(take(observations, rows), device)
    pieces = [to_tensors(take(observations, rows), device) for rows in chunks(observations)]
    resident = {key: torch.cat([piece[key] for piece in pieces]) for key in pieces[0]}
    return lambda rows: {key: c[torch.from_numpy(rows).to(device)] for key, c in resident.items()}
