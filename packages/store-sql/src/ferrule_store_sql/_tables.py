"""The tables of format 1. They are bound to no database: each query is given its connection."""

from peewee import CompositeKey, DoubleField, IntegerField, Model, TextField

FORMAT = 1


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


TABLES = (FormatRow, RunRow, RecordRow)
