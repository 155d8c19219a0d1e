"""The comparison with the released API finds what it should. It needs the git history, so it is not in tests/."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DAMAGE = {
    "core/src/ferrule/usage.py": ("def exceeded_by(", "def is_over("),
    "core/src/ferrule/hookspecs.py": ("def review_answer(answer:", "def review_answer(result:"),
    "teams/src/ferrule_teams/_repeat.py": ("limit: int = 3", "limit: int = 4"),
}


def test_a_removed_module_a_renamed_method_or_hook_argument_and_a_new_default_are_found(tmp_path):
    for source in ROOT.glob("packages/*/src"):
        shutil.copytree(source, tmp_path / source.relative_to(ROOT))
    for name, (old, new) in DAMAGE.items():
        file = tmp_path / "packages" / name
        file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    (tmp_path / "packages/core/src/ferrule/testing.py").unlink()

    result = subprocess.run([sys.executable, ROOT / "scripts/check_api.py", tmp_path], capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.splitlines()[:-1] == [
        "ferrule.hookspecs.review_answer: Parameter was removed (answer)",
        "ferrule.testing: Public object was removed",
        "ferrule.usage.Budget.exceeded_by: Public object was removed",
        "ferrule_teams._repeat.Repeat.__init__: Parameter default was changed (limit)",
    ]
