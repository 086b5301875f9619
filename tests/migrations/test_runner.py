import pytest

from allotd.migrations.runner import NewerSchema, pending


@pytest.mark.parametrize("store", ["sqlite", "postgres", "sidecar"])
def test_migrations_are_numbered_from_one_without_gaps(store):
    versions = [migration.version for migration in pending(store, 0)]
    assert versions == list(range(1, len(versions) + 1))
    assert pending(store, versions[-1]) == []
    with pytest.raises(NewerSchema):
        pending(store, versions[-1] + 1)
