"""The small suite that `quarterdeck compare --init` writes."""

from pathlib import Path

from quarterdeck.core.errors import UsageError
from quarterdeck.files import read_text
from quarterdeck.files.writing import write_text

_FILES = ("comparison.py", "cases.yaml")


def write_starter(folder: Path) -> list[Path]:
    """Writes both files or neither, and never over one that exists."""
    targets = [folder / name for name in _FILES]
    if taken := [path for path in targets if path.exists()]:
        raise UsageError(f"{taken[0]} exists. Name another folder: quarterdeck compare --init NEW")
    for target in targets:
        write_text(target, read_text(Path(__file__).with_name(target.name)), is_private=False)
    return targets
