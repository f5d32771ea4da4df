from datetime import UTC, datetime


def now() -> str:
    """The time as every stored record spells it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
