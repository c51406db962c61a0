"""Whether batching changes a model's answers, seen on a sample."""

import msgspec

from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.questions import total
from jc_pipeline.scan.asking.sampling import sample_of
from jc_pipeline.scan.job import Job


class BatchCheck(msgspec.Struct):
    entries: int
    unanswered: int
    fields: int
    changed_labels: int
    warnings_alone: int
    lost_warnings: int
    gained_warnings: int
    largest_score_change: float | None
    input_tokens_alone: int | None
    input_tokens_batched: int | None

    def __str__(self) -> str:
        lines = [
            f"Asked alone and in batches: {self.fields:,} fields of {self.entries:,} random entries.",
            f"Labels that changed: {self.changed_labels:,} ({self.changed_labels / self.fields:.1%}).",
            f"Warnings when alone: {self.warnings_alone:,}. "
            f"Batching lost {self.lost_warnings:,} of them and added {self.gained_warnings:,}.",
        ]
        if self.largest_score_change is not None:
            lines.append(f"Largest change in a score: {self.largest_score_change:.2f}.")
        if self.input_tokens_alone and self.input_tokens_batched:
            lines.append(f"Input tokens: {self.input_tokens_alone:,} alone, {self.input_tokens_batched:,} in batches.")
        if self.unanswered:
            lines.append(f"Entries left out because either way gave no answer: {self.unanswered:,}.")
        return "\n".join(lines)


def check_batches(job: Job, size: int) -> BatchCheck:
    if job.settings.batch_size == 1:
        raise InputError("--check-batching needs the --batch-size that you mean to use.")
    sample = sample_of(job.entries(), size)
    with job.assessor() as batched, job.assessor(batch_size=1) as alone:
        if not any(batched.request(entry).state is batched.writer.shared for entry in sample):
            raise InputError("With this model and guidance no entry would be batched, so there is nothing to check.")
        asked = zip(list(alone.results(sample)), batched.results(sample), strict=True)
        pairs = [pair for pair in asked if not any(result.error for result in pair)]
    if not pairs:
        raise JcpError("No entry was answered both ways. Scan a few with --limit to see why.")
    fields = [both for one, other in pairs for both in zip(one.fields, other.fields, strict=True)]
    moves = [abs(one.score - other.score) for one, other in fields if one.score is not None and other.score is not None]
    return BatchCheck(
        entries=len(pairs),
        unanswered=len(sample) - len(pairs),
        fields=len(fields),
        changed_labels=sum(one.label != other.label for one, other in fields),
        warnings_alone=sum(bool(one.warning) for one, _other in fields),
        lost_warnings=sum(bool(one.warning) and not other.warning for one, other in fields),
        gained_warnings=sum(bool(other.warning) and not one.warning for one, other in fields),
        largest_score_change=max(moves, default=None),
        input_tokens_alone=total(one.usage.input_tokens for one, _other in pairs),
        input_tokens_batched=total(other.usage.input_tokens for _one, other in pairs),
    )
