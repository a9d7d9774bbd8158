"""Fixtures that start other programs: an external Dask cluster, and a browser."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
lazy import dask.config
lazy from distributed import Client

from tests.support import PROGRAMS, find_free_port, wait_until
lazy from highband.workflows.cluster.launch import DASK_CONFIG


class ExternalCluster:
    """A `dask scheduler` and its `dask worker` processes, started as a user would start them."""

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.dashboard = f"127.0.0.1:{find_free_port()}"
        self.processes = []
        self.workers = []
        self.client = None

    def spawn(self, *arguments, **environment):
        command = [PROGRAMS / arguments[0], *map(str, arguments[1:])]
        quiet = {"DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(DASK_CONFIG)}
        with open(self.directory / f"{len(self.processes)}-{arguments[1]}.log", "w") as log:
            process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=os.environ | quiet | environment,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def start(self, workers=2, **environment):
        ports = "--host", "127.0.0.1", "--port", self.port, "--dashboard-address", self.dashboard
        registry = "--no-dashboard", "--preload", "highband.workflows.cluster.registry"  # Bokeh is slow to import
        self.scheduler = self.spawn("dask", "scheduler", *ports, *registry)
        for _ in range(workers):
            self.add_worker(**environment)
        self.client = Client(self.address, timeout=120, set_as_default=False)
        wait_until(lambda: len(self.client.nthreads()) == workers)
        return self

    def add_worker(self, **environment):
        options = "--nthreads", 1, "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"
        options += "--dashboard-address", "127.0.0.1:0"
        self.workers.append(
            self.spawn("dask", "worker", self.address, *options, OPENBLAS_NUM_THREADS="1", **environment)
        )

    def spawn_highband(self, *arguments):
        return self.spawn("highband", *arguments, "--cluster", self.address)

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def stop(self):
        if self.client:
            self.client.close()
        for process in self.processes:
            self.kill(process)
        self.workers = []


@pytest.fixture
def external_cluster(tmp_path_factory):
    cluster = ExternalCluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.stop()


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium")


@pytest.fixture
def run_in_browser(chromium, subtests):
    """A decorator that runs a function of a browser's page at once. Without Chromium it alone is skipped.

    The page must meet no error, and fetch nothing but files and loopback.
    """

    def run(check):
        if not chromium:
            with subtests.test(check.__name__):
                pytest.skip("needs chromium")
            return
        from playwright.sync_api import sync_playwright

        errors = []
        requests = []
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: requests.append(request.url))
            check(page)
        assert not errors
        assert all(url.startswith(("data:", "file:", "http://127.0.0.1")) for url in requests)

    return run
