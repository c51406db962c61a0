"""jcp ui"""

from typing import Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, StudyOption


def command(
    study: StudyOption = DEFAULT_STUDY,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
) -> None:
    """Serve the study's page and Dagster's UI, with the sensors running."""
    import socket

    from jc_pipeline.core.errors import InputError, JcpError
    from jc_pipeline.core.progress import note
    from jc_pipeline.pipeline.server import serve
    from jc_pipeline.study.folder import Study

    opened = Study.open(study)
    if opened.is_locked("ui"):
        raise JcpError(f"`jcp ui` is already serving {opened.root}.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        raise InputError(f"Port {port} is in use. Give another with --port.") from None
    note(f"Starting Dagster for {opened.root}.")
    with listener, opened.locked("ui"):
        serve(opened, listener)
