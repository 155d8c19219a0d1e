from ferrule.testing import StoreConformance


class TestSQLStore(StoreConformance):
    """On both databases, through the fixture `store_url`."""
