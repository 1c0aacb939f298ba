"""The settings that a user gives a built-in agent, checked."""

from collections.abc import Mapping
from typing import Any

from statemetric.errors import InputError, check_choice, check_count, check_number

MAY_BE_ZERO = {"warmup", "first_updates", "gamma", "final_rate", "final_epsilon"}
SIGNED = {"target_entropy"}
SHARES = {"gamma", "tau", "final_epsilon", "exploration"}
LARGEST = {"hidden": 4096, "batch": 16_384, "n_step": 100, "updates": 100, "critics": 20}
LARGEST_COUNT = 10**9


def overridden(settings: Any, given: Mapping[str, Any]) -> Any:
    """Each value must be of the type of the one that it replaces."""
    for key, value in given.items():
        check_choice("agent setting", key, settings._fields)
        usual, name = getattr(settings, key), f"The agent's {key}"
        if isinstance(usual, bool | str):
            if not isinstance(value, type(usual)):
                wanted = "true or false" if isinstance(usual, bool) else "text"
                raise InputError(f"{name} must be {wanted}, not {value!r:.60}.")
            continue
        if isinstance(usual, int):
            check_count(name, value, int(key not in MAY_BE_ZERO))
        elif key in SIGNED and isinstance(value, int | float):
            check_number(f"The size of the agent's {key}", abs(value))
        else:
            check_number(name, value, zero=key in MAY_BE_ZERO)
        if value > (most := 1 if key in SHARES else LARGEST.get(key, LARGEST_COUNT)):
            raise InputError(f"{name} is {value:,}; the limit is {most:,}.")
    return settings._replace(**{k: type(getattr(settings, k))(v) for k, v in given.items()})
