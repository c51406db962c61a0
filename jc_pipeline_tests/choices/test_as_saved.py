"""A call log that has been through a spreadsheet."""

import csv
import json

from jc_pipeline_tests.call_logs import ROUTER, message_of, team_of


def test_decimal_commas_beside_prompts_of_two_lines_and_a_site_typed_in_other_ways(jcp):
    sites = ["Router", "router.", "\uff52outer", *["router"] * 22]
    with (jcp.folder / "calls.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter=";")
        table.writerow(["task_id", "site", "prompt", "output", "latency"])
        for number, site in enumerate(sites):
            table.writerow([number, site, f"{ROUTER}\n{message_of(number)}", team_of(message_of(number)), "0,5"])
    choices = json.loads(jcp("import", "calls.csv", "--json").stdout)["choices"]
    assert [(choice["choice_id"], choice["cases"]) for choice in choices] == [("router", 25)]
    assert jcp.sql("SELECT DISTINCT duration_ms FROM steps") == [{"duration_ms": 500}]
