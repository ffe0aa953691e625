"""Release 1's headline figures beside its peers, from the tables on the page of measurements."""

_LINK = "(docs/measurements.md#speed-and-tokens), in release 1"


def blocks() -> dict[str, str]:
    return {}


def headlines() -> list[tuple[str, str, str]]:
    hop = "0.29 ms in memory and 0.78 ms on SQLite; the fastest peer takes 6.3 ms in memory"
    return [
        (f"[Framework time for one delegation]{_LINK}", hop, "scripted"),
        (f"[Prompt tokens for 8 delegations]{_LINK}", "18% more than the leanest peer", "scripted"),
    ]
