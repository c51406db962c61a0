"""`jcp ui` with a browser on it, and the clicks that Dagster's UI takes."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen

import psutil

from jc_pipeline_tests.chromium import launched
from jc_pipeline_tests.commands import free_port, wait_until

PATIENCE_S = 120


def graphql(port, query):
    """With no browser. None until the server answers."""
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    with suppress(OSError), urlopen(Request(f"http://127.0.0.1:{port}/graphql", body, headers), timeout=60) as reply:
        return json.load(reply).get("data")


class Served:
    def __init__(self, jcp, address, page):
        self.jcp, self.address, self.page = jcp, address, page

    def open(self, path):
        self.page.goto(self.address + path)

    def see(self, text):
        self.page.get_by_text(text).first.wait_for()

    def follow(self, name):
        self.page.get_by_role("link", name=name).click()

    def press(self, name):
        self.page.get_by_role("button", name=name).last.click()

    def graphql(self, query):
        return self.page.request.post(f"{self.address}/graphql", data={"query": query}).json()["data"]

    def runs(self):
        """Newest first."""
        return self.graphql("{runsOrError{...on Runs{results{id jobName status}}}}")["runsOrError"]["results"]

    def stale_assets(self):
        nodes = self.graphql("{assetNodes{assetKey{path} staleStatus}}")["assetNodes"]
        return {node["assetKey"]["path"][0] for node in nodes if node["staleStatus"] == "STALE"}

    @contextmanager
    def launching(self, job="__ASSET_JOB"):
        """Yields a mapping that afterwards describes the run that the block started, which must succeed."""
        earlier, run = {each["id"] for each in self.runs()}, {}
        yield run

        def found():
            new = [each for each in self.runs() if each["id"] not in earlier and each["jobName"] == job]
            return new and new[-1]["status"] in ("SUCCESS", "FAILURE") and new[-1]

        run.update(wait_until(found, PATIENCE_S, 0.4))
        assert run["status"] == "SUCCESS"

    def choose_partitions(self, path, button, partition=None):
        self.open(path)
        self.press(button)
        dialog = self.page.get_by_role("dialog")
        if partition:
            dialog.get_by_text("Select a partition").click()
            self.page.locator("label").get_by_text(partition, exact=True).first.click()
            dialog.get_by_text("Launch runs to").click()
        else:
            dialog.get_by_role("button", name="All", exact=True).click()

    def see_in_log(self, run, text):
        self.open(f"/runs/{run['id']}?levels=warning%7Cerror")
        self.see(text)


@contextmanager
def serving(jcp):
    """It listens on loopback alone, and leaves no process behind."""
    with launched() as chromium:
        server = jcp.start("ui", "--port", port := free_port(), stdout=subprocess.PIPE, text=True)
        try:
            address = server.stdout.readline().strip()
            assert address == f"http://127.0.0.1:{port}"
            context = chromium.new_context(viewport={"width": 1280, "height": 900})
            context.set_default_timeout(PATIENCE_S * 1000)
            context.route(re.compile(r"^(?!http://(127\.0\.0\.1|localhost):)"), lambda route: route.abort())
            page = context.new_page()
            page.add_locator_handler(page.get_by_role("button", name="Confirm"), lambda button: button.click())
            yield Served(jcp, address, page)
            family = [parent := psutil.Process(server.pid), *parent.children(recursive=True)]
            sockets = [each for process in family for each in process.net_connections() if each.status == "LISTEN"]
            assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", port)]
        finally:
            server.terminate()
            assert server.wait(PATIENCE_S) == 0
    assert not [each for each in psutil.wait_procs(family, timeout=60)[1] if each.status() != psutil.STATUS_ZOMBIE]
