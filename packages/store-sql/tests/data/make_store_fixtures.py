"""Writes runs-format-N.db and runs-format-N.sql for the current format. A released format's are never written again.

python packages/store-sql/tests/data/make_store_fixtures.py
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from store_format_runs import write_runs  # noqa: E402
from store_postgres import program, running_server  # noqa: E402

from ferrule_store_sql._tables import FORMAT  # noqa: E402

file, dump = (HERE / f"runs-format-{FORMAT}.{ending}" for ending in ("db", "sql"))
if file.exists() or dump.exists():
    sys.exit(f"Format {FORMAT} has its fixtures, and later releases must open them as they are.")

write_runs(f"sqlite:///{file}")
file.chmod(0o644)
with running_server() as url:
    write_runs(url)
    text = subprocess.check_output([program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", url], text=True)
# Only the tables and their rows are kept, in no schema, so that a test can load them into its own.
statements = re.findall(r"^(?:CREATE TABLE|ALTER TABLE|INSERT INTO) .*?;$", text, re.MULTILINE | re.DOTALL)
dump.write_text("".join(statement.replace("public.", "", 1) + "\n" for statement in statements))
