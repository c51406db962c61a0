"""From a command line and a stuntdouble.json to what the proxy is to do. No model is contacted here."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.models.http.hosted import beside, named_route, on_this_machine
from jc_pipeline.models.naming import ModelName
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.proxy.candidate import saved
from jc_pipeline.proxy.messages import Plan
from jc_pipeline.proxy.server import ProxyOptions
from jc_pipeline.router.live.trial import TRIAL_FOLDER
from jc_pipeline.router.router import Router
from jc_pipeline.shadow.stuntdouble.config import Stuntdouble
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE

DEFAULT_PORT = 8010
_NAMED = re.compile(r"(?:([\w-]+)=)?(.*)", re.ASCII | re.DOTALL)
_OWN_PATHS = ("v1", "jcp", "health", "metrics")


def proxy_options(
    study: Study,
    config_file: Path | None,
    flags: Sequence[str],
    *,
    upstreams: Sequence[str],
    host: str,
    port: int | None,
    sample: float | None,
    redact: bool,
    queue: int,
) -> ProxyOptions:
    """A flag outranks the config. With no candidate in either, the study's own are asked."""
    known, headers, urls = {}, {}, _by_name(upstreams)
    if config_file:
        stuntdouble = Stuntdouble(config_file)
        with suppress(OSError):
            stuntdouble.save(study)
        config = stuntdouble.config
        known = {name: saved(study, name, settings) for name, settings in stuntdouble.doubles.items()}
        if not urls:  # the star's key is for the star alone
            urls, headers = {"": stuntdouble.upstream}, stuntdouble.upstream_headers
        port = config.listen if port is None else port
        sample = config.sample_rate if sample is None else sample
        redact = redact or config.redact_state
    port = DEFAULT_PORT if port is None else port
    if not urls:  # only OTLP is received
        return ProxyOptions({}, host, port, 1.0, Plan(str(study.root), [], {}, redact, queue))
    base_urls = {name: _base_url(url, port) for name, url in urls.items()}
    unprobed = _add_flags(study, flags, known)
    candidates = known if known or unprobed else study.settings.candidates
    # A student is fitted per choice by `jcp run`, which also asks it.
    live = {name: each.model_dump(exclude_defaults=True) for name, each in candidates.items() if not each.fitted}
    plan = Plan(str(study.root), unprobed, live, redact, queue)
    return ProxyOptions(base_urls, host, port, 1.0 if sample is None else sample, plan, headers)


def router_for(study: Study, policy: Path, audit_rate: float | None, holdout: float, timeout_s: float) -> Router:
    """Refuses a policy under which no request could ever be answered here."""
    trial = study.root / TRIAL_FOLDER
    router = Router(
        policy, audit_rate=audit_rate, log_audits=False, holdout=holdout, timeout_s=timeout_s, trial_folder=trial
    )
    sites, rules = router.decider.sites.routed, router.policy.rules.values()
    if not (sites or router.decider.decision_rules):
        if rules or not router.has_routed:
            router.close()
            raise InputError(f"The proxy cannot route by {policy}: {router.policy.why_no_calls}")
        note(f"{policy} has lost its swaps. Calls are relayed and recorded until it is exported again.")
    for site in sites:
        if not site.template.has_marks:
            note(f"{site.name} has no fixed wording, so only calls with the header X-Jcp-Site can be routed there.")
    return router


def _by_name(flags: Sequence[str]) -> dict[str, str | None]:
    urls: dict[str, str | None] = {}
    for name, url in (_NAMED.findall(flag)[0] for flag in flags):
        if name in urls or name in _OWN_PATHS:
            taken = ", ".join(_OWN_PATHS)
            raise InputError(f"Give each further upstream a name of its own, other than {taken}: --upstream NAME=URL.")
        urls[name] = url
    return urls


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


def _add_flags(study: Study, flags: Sequence[str], known: dict[str, ModelSettings]) -> list[str]:
    """Add the candidates that need no probe to `known`. Return the other flags."""
    unprobed = {}
    for flag in flags:
        name = (given := ModelName.parse(flag)).name
        if name == BASELINE or name in known or name in unprobed:
            raise InputError(f"The name {name} is taken. Give each candidate its own, other than {BASELINE}.")
        if not given.is_url or given.among(study.settings.candidates):
            known[name] = saved(study, name, given.settings(study.settings.candidates, study.root))
        else:
            unprobed[name] = flag
    return list(unprobed.values())
