"""The plan of a dry run, as the terminal shows it."""

import pytest

from tests.support import call


@pytest.mark.parametrize("kind", ["sweep", "load", "episodes", "startup"])
def test_a_service_of_unknown_size_has_a_plan(kind):
    counts = {"sweep": "--densities", "load": "--concurrency", "startup": "--bursts"}
    work = "--command", "true", counts.get(kind, "--background"), 4
    said = call(kind, "--service", "http://127.0.0.1:9", *work, "--dry-run").stdout
    assert "Nothing was run." in said and "\nunknown " in said and "0-7" not in said
