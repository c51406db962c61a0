"""jcp export"""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json, print_table


def command(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="FOLDER", help="Where to write it. The default is policy/ in the study."),
    ] = None,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Write the policy for every recommended swap, with its prompts and a snippet that uses it.

    It calls no model. An earlier policy in the folder is replaced, and its audit is kept.
    """
    from jc_pipeline.core.figures import percent, threshold
    from jc_pipeline.core.progress import note, printable
    from jc_pipeline.pipeline.results import upgrade
    from jc_pipeline.policy.exporting import SNIPPET_FILE, export_policy
    from jc_pipeline.router.requirements import install_line
    from jc_pipeline.study.folder import Study

    upgrade(opened := Study.existing(study))
    export = export_policy(opened, folder)
    rules = export.policy.rules.values()
    for text in export.notes:
        note(text)
    if as_json:
        print_json({"folder": export.folder, "snippet": export.folder / SNIPPET_FILE, "rules": list(rules)})
        return
    if rules:
        rows = [
            (
                rule.choice_id,
                ", then ".join(rule.chain),
                "any" if rule.all_or_nothing else threshold(rule.threshold),
                percent(rule.proof.coverage),
                f"{rule.proof.budget * 100:g}% of {rule.proof.budget_of}",
                str(rule.cases_per_task),
            )
            for rule in rules
        ]
        print_table(("Choice", "Model", "Threshold", "Routes", "Differs on at most", "Cases per task"), rows)
        print(printable(f"\nPolicy: {export.folder}\n"))
        print(printable(f"To route with no new code: jcp shadow --upstream URL --route {quote(str(export.folder))}"))
        print(f"To route in Python: Router(policy).wrap(client), or start from {SNIPPET_FILE} in that folder.")
        print(printable(f"For that, the agent needs: {install_line(export.policy, export.folder)}"))
    else:
        print(printable(f"No swap is recommended, so the policy in {export.folder} routes nothing."))
        print("`jcp report` says what each choice needs.")
    if export.policy.synthetic:
        note("This policy was made from synthetic data.")
