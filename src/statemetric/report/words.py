"""How results are worded, on a page and in a terminal alike."""

MEANINGS = {
    "bisimulation": "how differently two states behave, now and later",
    "reward": "how much their immediate rewards differ",
    "q_star": "how much their optimal action values differ",
    "factors": "how far apart their true factors are",
    "pixels": "how different the observations look",
    "temporal": "how many steps apart they occur",
}


def number(value: object, digits: int = 2) -> str:
    if value is None:
        return "–"
    if not isinstance(value, float):
        return str(value)
    if 0 < abs(value) < 10**-digits and digits > 2:
        return f"{value:.1e}"
    return f"{round(value, digits) + 0.0:.{1 if abs(value) >= 10 else digits}f}"
