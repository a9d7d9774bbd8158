import dask
import pytest

from highband import HighbandError
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.storage.datasets.features import FeatureStore
from highband.workflows import certainty, prepare
from highband.workflows.commands.certainty import summary
from highband.workflows.commands.certainty.graph import build_certainty_graph
from highband.workflows.commands.certainty.grid import CertaintyGrid
from tests.support import SPEECH
from tests.workflows.commands.helpers import SMALL_CERTAINTY_GRID, fail_on_compute

GRID = {
    "seeds": 2,
    "components": 2,
    "tolerance": 0.01,
    "codebook_frames": 5000,
    "spans": [4],
    "narrow": [8],
    "high": [6],
    "search_spans": [8],
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory, client):
    directory = tmp_path_factory.mktemp("certainty")
    for split in ("train", "test"):
        prepare(SPEECH / split, directory / split, recipe="mfcc", client=client)
    return directory / "train", directory / "test"


def test_certainty_from_stores(stores, tmp_path, client):
    result = certainty(*stores, size=GRID, report=tmp_path / "report", client=client)
    row = result["measurements"][0]
    assert 0.3 < row["information"] < 4
    assert row["certainty"] == pytest.approx(100 * row["information"] / row["entropy"])
    assert row["fine_entropy"] > row["entropy"] + 2
    assert row["fine_basis"] == "extrapolated"
    assert "(10, 0, 7, 0, 7)" in summary.format_certainty(result)
    assert "Table 4.2" in (tmp_path / "report" / "report.html").read_text()


def test_short_source_is_rejected(stores, tmp_path, client):
    recording = SPEECH / "test" / "june-fr-conf-getpin.flac"
    with pytest.raises(HighbandError, match=r"`source` must have at least 10 s, got \d\.\d s"):
        certainty(recording, stores[1], size=SMALL_CERTAINTY_GRID, cache=tmp_path, client=client)


def test_graph_is_lazy_and_shares_estimates(stores, tmp_path):
    train, test = ({MfccFrontEnd(): FeatureStore.open(str(path))} for path in stores)
    grid = CertaintyGrid(seeds=1, spans=(4,), narrow=(8,), high=(6,), search_spans=(8,))
    cases = [case for case in grid.list_cases() if set(case.space.front_ends) == {MfccFrontEnd()}]
    with dask.config.set(scheduler=fail_on_compute):
        graph = build_certainty_graph(cases, train, test, grid, str(tmp_path))
    assert len(graph.curves) < len(graph.measurements) == len(cases)
    assert all(len(estimate.dask) == 1 for estimate in graph.estimates)  # no estimate has a dependency
    assert not list(tmp_path.iterdir())
