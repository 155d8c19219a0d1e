"""Build the wheel and the sdist of the root project and of every package, or only of those that are named.

Usage: python scripts/dist.py OUT_DIR [PACKAGE ...]      where "." names the root project
"""

import os
import sys
from pathlib import Path

from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parent.parent


def main(out: str, *names: str) -> None:
    os.environ["FERRULE_RELEASE"] = "1"  # see bundle_metadata.py
    everything = [".", *sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))]
    for name in names or everything:
        project = ROOT if name == "." else ROOT / "packages" / name
        for builder in (SdistBuilder, WheelBuilder):
            print(*builder(str(project)).build(directory=str(Path(out).resolve()), versions=["standard"]))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
