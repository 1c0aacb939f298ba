"""From a name and settings to a method. Nothing past this point knows either."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from statemetric.errors import InputError, check_choice
from statemetric.learn.method import Method, setting_names
from statemetric.methods.acdf import ACDF
from statemetric.methods.acro import ACRO
from statemetric.methods.ada_gvae import AdaGVAE
from statemetric.methods.ada_tvae import AdaTVAE
from statemetric.methods.beta_tvae import BetaTVAE
from statemetric.methods.beta_vae import BetaVAE
from statemetric.methods.bisim_triplet import BisimTriplet
from statemetric.methods.controllable import Controllable
from statemetric.methods.dbc import DBC
from statemetric.methods.dqn import DQN
from statemetric.methods.dqn_bisim import DQNBisim
from statemetric.methods.learned_bisim import LearnedBisim
from statemetric.methods.mico import MICo
from statemetric.methods.mrq import MRQ
from statemetric.methods.pca import PCA
from statemetric.methods.predictive import Predictive
from statemetric.methods.salient import Salient, SalientLinear
from statemetric.methods.self_predictive import SelfPredictive
from statemetric.methods.simsr import SimSR
from statemetric.methods.st_dim import STDIM
from statemetric.methods.untrained import FrameStack, Random, Raw

_USUAL = (
    *(Raw, Random, PCA, BetaVAE, AdaGVAE, BetaTVAE, AdaTVAE, DQN, DQNBisim),
    *(MICo, DBC, SelfPredictive, LearnedBisim, BisimTriplet, Controllable, Salient),
)
_OTHERS = (SalientLinear, ACRO, ACDF, SimSR, MRQ, STDIM, Predictive, FrameStack)
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (*_USUAL, *_OTHERS)}
DEFAULTS = tuple(kind.name for kind in _USUAL)  # what `compare` runs unless told
OUR_NAMES = {"learning_rate": "rate", "lr": "rate", "batch_size": "batch", "latent_dim": "latents"}


def _unknown_setting(base: Method, key: str) -> InputError:
    own, hint = setting_names(base), ""
    if OUR_NAMES.get(key) in own:
        hint = f" Use {OUR_NAMES[key]}."
    elif owners := [name for name, kind in METHODS.items() if key in setting_names(kind)]:
        hint = f" That is a setting of {', '.join(owners)}."
    return InputError(
        f"{base.name} has no setting {key!r}.{hint} Its settings are: {', '.join(own)}."
    )


def method(name: str | Method, /, **settings: Any) -> Method:
    """Make a method with settings, for `train_encoder`, `compare` or `Auxiliary`.

    Args:
        name: The name of one of ours, such as "beta-tvae", or any `Method`.
        **settings: Those of `Method`, and the method's own. Any other is an error.

    Returns:
        The method. Settings that were not given stay as they were.
    """
    if isinstance(name, type) and issubclass(name, Method):
        name = name()
    if not isinstance(name, str | Method):
        raise InputError(f"Expected the name of a method or an sm.Method, not {name!r:.60}.")
    if isinstance(name, str):
        check_choice("method", name, METHODS)
    base = METHODS[name]() if isinstance(name, str) else name
    if settings.get("memory"):
        base = base.with_memory()
    for key in settings:
        if key not in setting_names(base):
            raise _unknown_setting(base, key)
    return replace(base, **settings)


def with_settings(
    names: Sequence[str], settings: Mapping[str, Any], start: Callable[[str], Method] = method
) -> dict[str, str | Method]:
    """Methods by name. Settings, under keys such as "beta-tvae.latents", change their `start`."""
    own: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        name, dot, setting = key.lower().partition(".")
        if not dot:
            raise InputError(f"Say whose setting {key} is, as in beta-tvae.{key}={value}.")
        if (name := name.replace("_", "-")) not in names:
            raise InputError(f"{key} is for {name}, which is not run. Add it to --methods.")
        own.setdefault(name, {})[setting] = value
    return {name: method(start(name), **own[name]) if name in own else name for name in names}
