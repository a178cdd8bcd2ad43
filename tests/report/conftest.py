import shutil

import pytest
from support import infer, train

from hpc_train.report.page import Page

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """Read-only. It was restarted after its second epoch."""
    run = tmp_path_factory.mktemp("reported") / "run"
    for epochs in (2, 3):
        train(data_dir=tiny, run_dir=run, n_epochs=epochs)
    infer(run)
    return run


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def page_of(monkeypatch):
    """The content of a report, without the time that rendering its plots takes."""
    from support import command

    def build(*arguments):
        pages = []
        monkeypatch.setattr(Page, "html", lambda page: pages.append(page) or "")
        command("report", *arguments)
        return pages[0]

    return build


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs the extra `dev`")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        own = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield own
        own.close()


@pytest.fixture
def view(browser):
    """Opens a report, which must load whole and alone, and fit a narrow and a wide window."""

    def open_page(path):
        tab, faults, address = browser.new_page(), [], path.absolute().as_uri()
        for event in ("console", "pageerror", "requestfailed"):
            tab.on(event, lambda fault: faults.append(fault))
        tab.on("request", lambda r: r.url.startswith(("data:", address)) or faults.append(r.url))
        tab.goto(address)
        for width in (380, 1400):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert widths and all(widths) and not faults
        return tab

    return open_page
