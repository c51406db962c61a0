"""jcp shadow"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.options import (
    DEFAULT_STUDY,
    CandidatesOption,
    JsonOption,
    StudyOption,
    StuntdoubleOption,
    print_json,
)


def command(
    upstream: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]URL",
            help="Where the app's model calls go today. For several, repeat it with a NAME, and each is served under "
            "/NAME. Without it, only OpenTelemetry traces are received.",
        ),
    ] = None,
    candidate: CandidatesOption = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="0 takes a free one. The default is 8010.")] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. The proxy has no login of its own.")
    ] = "127.0.0.1",
    sample: Annotated[
        float | None, typer.Option(min=0, max=1, help="The share of requests, or of named tasks, to record.")
    ] = None,
    redact: Annotated[
        bool,
        typer.Option("--redact", "--no-state", help="Store no prompt or other input. Candidates are still sent it."),
    ] = False,
    queue: Annotated[int, typer.Option(min=1, help="Requests that may wait for a candidate. More are dropped.")] = 1000,
    route: Annotated[
        Path | None, typer.Option(metavar="POLICY", help="Answer the proven calls here, by the policy in this folder.")
    ] = None,
    audit_rate: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="With --route: the share of proven calls that is sent on as a check. "
            "By default it starts at 25% and falls to 2%.",
        ),
    ] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=1, help="With --route: the share of whole tasks that the main model keeps.")
    ] = 0.05,
    route_timeout: Annotated[
        float, typer.Option(min=0.001, help="With --route: seconds to wait for a local answer.")
    ] = 2.0,
    config: StuntdoubleOption = None,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Relay an app's model calls and record them, or with --route answer the proven ones.

    Candidates are asked in the background. It also receives OpenTelemetry traces (OTLP).
    """
    from jc_pipeline.core.errors import InputError
    from jc_pipeline.core.progress import printable
    from jc_pipeline.proxy.server import serve
    from jc_pipeline.proxy.setup import proxy_options, router_for
    from jc_pipeline.study.folder import Study

    if not (upstream or config) and (candidate or route or redact or sample is not None):
        raise InputError("Name the upstream: --upstream https://api.typesafe.ai, or --config stuntdouble.json.")
    options = proxy_options(
        opened := Study.open(study),
        config,
        candidate or [],
        upstreams=upstream or [],
        host=host,
        port=port,
        sample=sample,
        redact=redact,
        queue=queue,
    )
    if route:
        options.router = router_for(opened, route, audit_rate, holdout, route_timeout)
        options.holdout, options.route_timeout_s = holdout, route_timeout
    status = serve(options)
    if as_json:
        print_json(status.snapshot())
    else:
        print(printable(status.summary()))
