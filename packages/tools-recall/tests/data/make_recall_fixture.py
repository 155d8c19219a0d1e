"""Writes recall-format-N.db for the current format. A released format's file is never written again."""

import sys
from pathlib import Path

from ferrule_tools_recall import Recall
from ferrule_tools_recall._file import FORMAT

path = Path(__file__).with_name(f"recall-format-{FORMAT}.db")
if path.exists():
    sys.exit(f"{path} exists, and later releases must open it as it is.")

home, work = Recall(path, "home", embeddings=True), Recall(path, "work")
home.remember("The boiler is serviced every October.")
home.forget(home.remember("The spare key is under the mat."))
home.remember("The café on the corner closes on Mondays.")
home.remember("ゴミの日は火曜日です。")
work.remember("Invoices are paid on Fridays.")
home.recall("heating")  # stores the vectors
