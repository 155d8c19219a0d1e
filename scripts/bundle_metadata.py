"""Fills in the dependencies of the root project, which only bundles the packages.

From a checkout they point at the folders, so that pip needs no index for them. For a release they are pinned
versions, so that the wheel holds no path.
"""

import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

SIBLING = re.compile(r"ferrule-(?P<folder>[\w-]+)(?:\[(?P<extras>.*?)\])?")


class BundleHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        bundle = self.requirements(self.config["bundle"])
        metadata["dependencies"] = bundle
        metadata["optional-dependencies"] = {
            extra: [requirement for requirement in self.requirements(members) if requirement not in bundle]
            for extra, members in self.config["extras"].items()
        }

    def requirements(self, members: Iterable[str]) -> list[str]:
        """These packages and every sibling that they need: an installer cannot find those by name either."""
        found: dict[str, str] = {}
        wanted = [f"ferrule-{member}" for member in members]
        while wanted:
            match = SIBLING.match(wanted.pop())
            if match is None or match[0] in found:
                continue
            folder = Path(self.root, "packages", match["folder"]).resolve()
            project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            source = f"=={project['version']}" if os.environ.get("FERRULE_RELEASE") else f" @ {folder.as_uri()}"
            found[match[0]] = match[0] + source
            wanted += project["dependencies"]
            for extra in match["extras"].split(",") if match["extras"] else ():
                wanted += project["optional-dependencies"][extra.strip()]
        return sorted(found.values())
