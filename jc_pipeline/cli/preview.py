"""jcp preview"""

from itertools import islice
from typing import Annotated

from typer import Option

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption
from jc_pipeline.cli.scan_options import Asking, FileArgument, OutputOption, with_option_groups
from jc_pipeline.core.progress import note


@with_option_groups
def command(
    file: FileArgument,
    asking: Asking,
    limit: Annotated[int, Option("--limit", "-l", min=1, metavar="N", help="Print the first N requests.")] = 3,
    output: OutputOption = None,
    as_json: JsonOption = False,
    study: StudyOption = DEFAULT_STUDY,
) -> None:
    """Print the exact requests of a scan, and estimate its tokens and cost. Needs no key and makes no call."""
    from jc_pipeline.scan.asking.previewing import estimate, previews
    from jc_pipeline.scan.job import Job
    from jc_pipeline.scan.output.formats import destination, write_rows
    from jc_pipeline.study.folder import Study

    job = Job(Study(study), asking.settings(file), offline=True)
    with job.assessor() as assessor:
        with destination(output, job.files) as write:
            write_rows(islice(previews(assessor, job.entries()), limit), write, "json" if as_json else "jsonl")
        note(estimate(job, assessor))
