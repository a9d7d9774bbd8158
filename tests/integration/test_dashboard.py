"""The dashboard's page, for jobs that report without computing."""

import csv
import io
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from highband.workflows import cancel
from highband.workflows.cluster import scheduler
from highband.workflows.execution import open_job
from highband.workflows.progress import events

SELECT_TEXT_SCRIPT = "element => getSelection().selectAllChildren(element)"


@pytest.fixture
def page_url(client):
    return scheduler.install_registry(client)


def fetch_text(url):
    with urlopen(url) as response:
        return response.read().decode()


def run_empty_job(client, title):
    """Register a job with the scheduler, and return its id."""
    with open_job(title, client) as job:
        assert job.client
    return job.state.id


def test_failed_files_fail_job_and_download_as_csv(client, page_url, run_in_browser):
    error_messages = {f"<b>{number}.wav": "is <i>cut</i>" for number in range(30)} | {"=1+1.wav": "is empty"}
    with open_job("extend <u>calls", client) as job:
        assert job.client
        for file, message in error_messages.items():
            job.report_failure(file, message)
    assert (job.state.status, job.state.message) == ("failed", "31 files could not be used")
    rows = list(csv.reader(io.StringIO(fetch_text(f"{page_url}?failures={job.state.id}"))))
    assert rows[1:] == [
        *([file, message] for file, message in list(error_messages.items())[:-1]),
        ["'=1+1.wav", "is empty"],
    ]

    @run_in_browser
    def check_failures_and_download(page):
        page.goto(page_url)
        section = page.locator(f"#job-{job.state.id}")
        assert "extend <u>calls failed" in section.locator("h2").inner_text()
        assert "<b>9.wav\tis <i>cut</i>" in section.inner_text()
        with page.expect_download() as download:
            section.get_by_text("Download them all").click()
        assert download.value.path().read_text().count("\n") == 32


def test_every_job_has_a_page(client, page_url):
    first, *_ = [run_empty_job(client, f"job number {number}") for number in range(10)]
    assert f'href="?job={first}"' in fetch_text(page_url)
    assert "job number 0" in fetch_text(f"{page_url}?job={first}")
    with pytest.raises(HTTPError, match="no such job") as caught:
        fetch_text(f"{page_url}?job=nonesuch")
    caught.value.close()


def test_dask_menu_links_to_page(page_url):
    assert 'href="highband"' in fetch_text(page_url.replace("highband", "status"))


def test_live_updates_preserve_scroll_and_selection(client, page_url, run_in_browser):
    @run_in_browser
    def check_live_updates(page):
        with open_job("run sweep", client) as job:
            assert job.client
            job.emit(events.StepsPlanned(steps=[("trees", 4), ("scores", 1)]))
            job.emit(events.StepStarted(index=0))
            for level in range(20):
                job.emit(events.LevelUpdated(tree="shape", level=level, states=12, done=12, gaussians=24, error=1.5))
            with job.track_stage("shape EM", unit="iterations") as progress:
                progress.advance(log_likelihood=-3)
                progress.outcome = "did not converge"
            job.emit(events.PartFinished(skipped=False, seconds=1, overlap=1))
            job.emit(events.StageStarted(name="analyse", total=100, unit="files"))
            job.emit(events.StageAdvanced(name="analyse", done=10))

            page.set_viewport_size({"width": 380, "height": 500})
            page.goto(page_url)
            section = page.locator(f"#job-{job.state.id}")
            assert "step 1 of 2 (trees, 1 of 4 models done), about" in section.inner_text()
            assert "1 iteration, did not converge" in section.inner_text()
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
            levels = page.locator(f'[id="{job.state.id}-levels"]')
            levels.evaluate("element => { element.scrollLeft = 60; element.scrollIntoView() }")
            section.locator(".summary").evaluate(SELECT_TEXT_SCRIPT)
            selected = page.evaluate("getSelection().toString()")
            top = levels.bounding_box()["y"]

            job.emit(events.StageStarted(name="gain EM", total=None, unit="iterations"))
            job.emit(events.StageAdvanced(name="analyse", done=55))
            section.get_by_text("55/100 files").wait_for()
            assert page.evaluate("getSelection().toString()") == selected != ""
            assert levels.evaluate("element => element.scrollLeft") == 60
            assert levels.bounding_box()["y"] == pytest.approx(top, abs=1)

            page.evaluate("getSelection().empty()")
            cancel(job.state.id, client=client)
            section.get_by_text("55/100 files, stopped").wait_for()
            assert "left" not in section.inner_text()
