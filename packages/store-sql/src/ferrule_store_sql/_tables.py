"""The tables of format 2. They are bound to no database: each query is given its connection."""

from peewee import BlobField, CompositeKey, DoubleField, IntegerField, Model, TextField

FORMAT = 2


class FormatRow(Model):
    version = IntegerField(primary_key=True)

    class Meta:
        table_name = "ferrule_format"


class RunRow(Model):
    """A summary. `length` also fences off a second writer, and shows whether records are missing.

    Format 2 adds the column `listed`, in `ADDED_TO_RUNS`.
    """

    run_id = TextField(primary_key=True)
    task = TextField()  # as JSON, since PostgreSQL's text cannot hold every string
    state = TextField()
    started = DoubleField()
    updated = DoubleField()
    length = IntegerField()

    class Meta:
        table_name = "ferrule_runs"


class RecordRow(Model):
    run_id = TextField()
    sequence = IntegerField()
    kind = TextField()
    key = TextField()
    time = DoubleField()
    checksum = TextField()
    data = TextField()

    class Meta:
        table_name = "ferrule_records"
        primary_key = CompositeKey("run_id", "sequence")


class BlobRow(Model):
    digest = TextField(primary_key=True)  # SHA-256, before compression
    data = BlobField()  # a Zstandard frame

    class Meta:
        table_name = "ferrule_blobs"


class RunBlobRow(Model):
    """A run has a blob, since just before its record `sequence`."""

    run_id = TextField()
    digest = TextField()
    sequence = IntegerField()

    class Meta:
        table_name = "ferrule_run_blobs"
        primary_key = CompositeKey("run_id", "digest")
        indexes = ((("digest",), False),)
        legacy_table_names = False  # names the index after its table


class ReleasedBlobRow(Model):
    """A deleted run had this blob, which is yet to be freed if no other run has it."""

    digest = TextField(primary_key=True)

    class Meta:
        table_name = "ferrule_released_blobs"


class ListingRow(Model):
    """A run has an entry in its metadata. `state` and `position` hold only while the run is `listed`."""

    run_id = TextField()
    entry = TextField()  # the digest of a name and a value, or "" in the one row that every run has
    state = TextField()
    position = DoubleField()  # minus the time of the last change
    metadata = TextField(null=True)  # all of it, in the row for ""

    class Meta:
        table_name = "ferrule_listing"
        primary_key = CompositeKey("run_id", "entry")
        indexes = ((("entry", "position", "run_id"), False), (("entry", "state", "position", "run_id"), False))
        legacy_table_names = False


TABLES: dict[type[Model], int] = {FormatRow: 1, RunRow: 1, RecordRow: 1}
"""Each with the format that added it."""
TABLES |= dict.fromkeys([BlobRow, RunBlobRow, ReleasedBlobRow, ListingRow], 2)

# With this default, a run that a process of format 1 starts just after the upgrade is still found.
ADDED_TO_RUNS = (
    "ALTER TABLE ferrule_runs ADD COLUMN listed INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX ferrule_runs_unlisted ON ferrule_runs (run_id) WHERE listed = 0",
)


def table_names(version: int = FORMAT) -> set[str]:
    return {table._meta.table_name for table, since in TABLES.items() if since <= version}
