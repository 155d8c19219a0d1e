"""Writes the named fixtures in the current format, as NAME-format-N.db and .sql. One that exists is never rewritten.

To add one for a released format, run this with that release's packages installed.

python packages/store-sql/tests/data/make_store_fixtures.py NAME...
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import store_blob_runs  # noqa: E402
import store_checkpoint_runs  # noqa: E402
import store_format_runs  # noqa: E402
import store_nested_runs  # noqa: E402
from store_postgres import program, running_server  # noqa: E402

from ferrule_store_sql._tables import FORMAT  # noqa: E402

FIXTURES = {
    "runs": store_format_runs,
    "nested": store_nested_runs,
    "blobs": store_blob_runs,
    "checkpoint": store_checkpoint_runs,
}

for name, module in FIXTURES.items():
    file, dump = (HERE / f"{name}-format-{FORMAT}.{ending}" for ending in ("db", "sql"))
    if name not in sys.argv[1:] or file.exists() or dump.exists():
        continue
    module.write_runs(f"sqlite:///{file}")
    file.chmod(0o644)
    with running_server() as url:
        module.write_runs(url)
        command = [program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url]
        text = subprocess.check_output(command, text=True)
    # Only the tables and their rows are kept, in no schema, so that a test can load them into its own.
    statements = re.findall(
        r"^(?:CREATE TABLE|CREATE INDEX|ALTER TABLE|INSERT INTO) .*?;$", text, re.MULTILINE | re.DOTALL
    )
    dump.write_text("".join(statement.replace("public.", "", 1) + "\n" for statement in statements))
