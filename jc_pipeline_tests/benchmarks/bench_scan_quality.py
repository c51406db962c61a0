"""Precision and recall of real local models, on BANKING77 test rows of which we gave a tenth a wrong label.

BANKING77 is by Casanueva et al. (PolyAI, 2020; CC BY 4.0), and is read from $JCP_SAMPLES. A label that was wrong
before we touched it counts as right. Set JCP_CHAT_URL to a local chat server to measure its model as well.
"""

import csv
import json
import os
import random
import subprocess
from pathlib import Path

from sklearn.metrics import roc_auc_score

from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.commands import JCP

GUIDANCE = "Each entry is a bank customer's message, and its label should name what the message is about."


def spoil(source, target, size):
    """Write the table, and return the ids that were spoilt and all the labels."""
    with source.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    labels, draw = sorted({row["label"] for row in rows}), random.Random(0)
    spoilt = {str(number) for number in range(0, size, 10)}
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        for number, row in enumerate(draw.sample(rows, size)):
            wrong = draw.choice([label for label in labels if label != row["label"]])
            writer.writerow([number, row["text"], wrong if str(number) in spoilt else row["label"]])
    return spoilt, labels


def measured(folder, name, model, size, guidance=None):
    table = folder / f"{name}.csv"
    spoilt, labels = spoil(Path(os.environ["JCP_SAMPLES"]) / "labelled" / "banking77.csv", table, size)

    def jcp(*arguments):
        printed = subprocess.run([JCP, *arguments, "--json", "--study", folder / "study"], stdout=subprocess.PIPE)
        return json.loads(printed.stdout)

    asking = "--model", f"{name}={model}", "--field", "label", "--guidance", guidance or " ".join(labels)
    results = [result for result in jcp("scan", table, "--id-column", "id", *asking) if result["score"] is not None]
    queued = {item["entry_id"] for item in jcp("review", "list", "--scan", table.name)}
    found = len(queued & spoilt)
    ranking = roc_auc_score([result["id"] in spoilt for result in results], [result["score"] for result in results])
    if queued:
        beside = f"{found} of {len(queued)} queued; chance is 10%"
        yield Figure(f"Precision of {name}, {size:,} rows", 100 * found / len(queued), "%", beside)
    beside = f"{found} of {len(spoilt)} errors; AUROC {ranking:.2f}; {size - len(results)} unanswered"
    yield Figure(f"Recall of {name}", 100 * found / len(spoilt), "%", beside)


def run(folder, quick):
    yield from measured(folder, "minilm", Path(__file__).with_name("label_fit.py"), 100 if quick else 1000)
    if url := os.environ.get("JCP_CHAT_URL"):
        yield from measured(folder, "chat", url, 20 if quick else 100, GUIDANCE)
