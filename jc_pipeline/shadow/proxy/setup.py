"""From a command line and a stuntdouble.json to what the proxy is to do. No model is contacted here."""

from collections.abc import Sequence
from pathlib import Path

from jc_pipeline.errors import InputError
from jc_pipeline.models.hosted import beside, named_route, on_this_machine
from jc_pipeline.models.probe import candidate_from_flag, parsed_flag
from jc_pipeline.shadow.proxy.messages import Plan
from jc_pipeline.shadow.proxy.server import ProxyOptions
from jc_pipeline.shadow.stuntdouble.config import Stuntdouble
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.settings.models import ModelSettings

DEFAULT_PORT = 8010


def proxy_options(
    study: Study,
    config_file: Path | None,
    flags: Sequence[str],
    *,
    upstream: str | None,
    host: str,
    port: int | None,
    sample: float | None,
    redact: bool,
    queue: int,
) -> ProxyOptions:
    """A flag outranks the config. With no candidate in either, the study's own are asked."""
    named, headers = [], {}
    if config_file:
        stuntdouble = Stuntdouble(config_file)
        stuntdouble.save(study)
        config, named = stuntdouble.config, list(stuntdouble.doubles)
        if upstream is None:  # the star's key is for the star alone
            upstream, headers = stuntdouble.upstream, stuntdouble.upstream_headers
        port = config.listen if port is None else port
        sample = config.sample_rate if sample is None else sample
        redact = redact or config.redact_state
    port = DEFAULT_PORT if port is None else port
    base_url = _base_url(upstream, port)
    unprobed = _save_known(study, flags, named)
    candidates = study.settings.candidates
    # A student is fitted per choice by `jcp run`, which also asks it.
    live = [name for name in (named if named or unprobed else candidates) if candidates[name].api != "student"]
    plan = Plan(str(study.root), unprobed, live, redact, queue)
    return ProxyOptions(base_url, host, port, 1.0 if sample is None else sample, plan, headers)


def _base_url(upstream: str | None, port: int) -> str:
    if upstream is None:
        raise InputError("Name the upstream: --upstream https://api.typesafe.ai, or --config stuntdouble.json.")
    try:
        url = (ModelSettings(api="chat", url=upstream).url or "").partition("?")[0]
    except ValueError:
        raise InputError("--upstream must look like https://api.typesafe.ai, with no login, key or query.") from None
    if on_this_machine(url) and f":{port}/" in f"{url}/":
        raise InputError(f"The upstream is on the proxy's own port, {port}. Give another --port.")
    return beside(url, "") if named_route(url) else url


def _save_known(study: Study, flags: Sequence[str], named: list[str]) -> list[str]:
    """Save the candidates that need no probe and add them to `named`. Return the other flags."""
    unprobed = {}
    for flag in flags:
        name, target, model = parsed_flag(flag)
        if name == BASELINE or name in named or name in unprobed:
            raise InputError(f"The name {name} is taken. Give each candidate its own, other than {BASELINE}.")
        known = study.settings.candidates.get(name)
        if "://" not in target:
            study.save_candidate(*candidate_from_flag(flag, study.root))
        elif not (known and known.url == target and model in (None, known.model)):
            unprobed[name] = flag
            continue
        named.append(name)
    return list(unprobed.values())
