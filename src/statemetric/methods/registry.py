"""From a name and settings to a method. Nothing past this point knows either."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from statemetric.errors import InputError, check_choice, notice
from statemetric.learn.method import Method, option_names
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
from statemetric.methods.self_predictive import SelfPredictive
from statemetric.methods.simsr import SimSR
from statemetric.methods.st_dim import STDIM
from statemetric.methods.untrained import Random, Raw

_USUAL = (
    *(Raw, Random, BetaVAE, AdaGVAE, BetaTVAE, AdaTVAE, DQN, DQNBisim),
    *(MICo, DBC, SelfPredictive, LearnedBisim, BisimTriplet, Controllable),
)
METHODS: dict[str, type[Method]] = {
    kind.name: kind for kind in (*_USUAL, ACRO, ACDF, SimSR, MRQ, STDIM)
}
DEFAULTS = tuple(kind.name for kind in _USUAL)  # what `compare` runs unless told
OWNERS = {option: kind for kind in METHODS.values() for option in option_names(kind)}


def check_settings(settings: Mapping[str, Any], besides: Sequence[str] = ()) -> None:
    """Whichever of our methods they are meant for."""
    for key, value in settings.items():
        check_choice("setting", key, dict.fromkeys([*besides, *OWNERS]))
        if key != "network":  # each method has its own
            OWNERS[key](**{key: value})


def method(name: str | Method, /, **settings: Any) -> Method:
    """One of our methods, by name, or any `Method`, with these settings.

    A setting that this method has no use for gets a notice. One that no method has is an error.
    """
    if isinstance(name, type) and issubclass(name, Method):
        name = name()
    if not isinstance(name, str | Method):
        raise InputError(f"Expected the name of a method or an sm.Method, not {name!r:.60}.")
    if isinstance(name, str):
        check_choice("method", name, METHODS)
    base = METHODS[name]() if isinstance(name, str) else name
    own = {key: value for key, value in settings.items() if key in option_names(base)}
    check_settings({key: settings[key] for key in settings if key not in own}, option_names(base))
    made = replace(base, **own, _named=tuple(sorted({*base._named, *own})))
    if unused := [key for key in settings if key not in made.options()]:
        notice(f"{made.name} has no use for {', '.join(unused)} here, and goes on without.")
    return made


def with_settings(names: Sequence[str], settings: Mapping[str, Any]) -> dict[str, str | Method]:
    """Methods by name, with settings under keys such as "beta-tvae.latents"."""
    own: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        name, dot, option = key.lower().partition(".")
        if not dot:
            raise InputError(f"Say whose setting {key} is, as in beta-tvae.{key}={value}.")
        if (name := name.replace("_", "-")) not in names:
            raise InputError(f"{name} has a setting, but is not among {', '.join(names)}.")
        own.setdefault(name, {})[option] = value
    return {name: method(name, **own[name]) if name in own else name for name in names}
