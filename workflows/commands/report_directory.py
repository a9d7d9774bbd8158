"""The directory that holds a command's report: ``report.html`` and its data files."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from highband.storage import outputs, paths
lazy from highband.workflows.reporting.pages import render_template
lazy from highband.workflows.reporting.reports import Section

PAGE_NAME = "report.html"
DATA_FILE_NAMES = {
    "evaluate": ("scores.csv", "scores.json"),
    "certainty": ("certainty.json",),
    "thesis": ("systems.json", "certainty.json", "size.json"),
    "info": (),
    "run": ("settings.json", "versions.json", "results.json"),
}


class ReportDirectory(NamedTuple):
    """The absolute `url` of a report's directory, and the `command` that owns the report."""

    url: str
    command: str  # a key of `DATA_FILE_NAMES`

    @property
    def page_url(self) -> str:
        """The URL of ``report.html``."""
        return paths.join(self.url, PAGE_NAME)

    def get_file(self, name: str) -> outputs.OutputFile:
        """Return the report's file `name`."""
        return outputs.OutputFile(paths.join(self.url, name), self.command)

    def check_writable(self) -> None:
        """Raise `OverwriteError` or `WriteError` unless every file of the report may be written."""
        for name in (*DATA_FILE_NAMES[self.command], PAGE_NAME):
            self.get_file(name).check()
        record = self.get_file(PAGE_NAME).read_record()
        if record and not record.command and paths.exists(self.page_url):
            # Older sidecars do not name their command, so the data files beside the page identify its owner.
            data_file_names = set(paths.list_files(self.url)) & set().union(*DATA_FILE_NAMES.values())
            if data_file_names != set(DATA_FILE_NAMES[self.command]):
                outputs.check_output(self.page_url, outputs.OutputStatus.OTHER_COMMAND)

    def write_page(
        self, title: str, sections: Sequence[Section], template_name: str = "report.html", **variables: Any
    ) -> None:
        """Write ``report.html``. Call this after writing the data files, because it marks the report as complete."""
        html = render_template(template_name, title=title, sections=sections, **variables)
        self.get_file(PAGE_NAME).write(html.encode(errors="backslashreplace"))
