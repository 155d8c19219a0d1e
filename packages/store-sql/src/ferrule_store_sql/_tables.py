"""The tables of format 2. They are bound to no database: each query is given its connection."""

from peewee import BlobField, CompositeKey, DoubleField, IntegerField, Model, TextField

FORMAT = 2


class FormatRow(Model):
    version = IntegerField(primary_key=True)

    class Meta:
        table_name = "ferrule_format"


class RunRow(Model):
    """A summary for listings. `length` also fences off a second writer, and shows whether records are missing."""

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


TABLES: dict[type[Model], int] = {FormatRow: 1, RunRow: 1, RecordRow: 1, BlobRow: 2, RunBlobRow: 2, ReleasedBlobRow: 2}
"""Each with the format that added it."""


def table_names(version: int = FORMAT) -> set[str]:
    return {table._meta.table_name for table, since in TABLES.items() if since <= version}
