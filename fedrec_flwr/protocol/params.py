"""The parameters of the framework's own questions."""

from __future__ import annotations

from dataclasses import replace

from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.floor.masked import Step
from fedrec_flwr.storage import prefixed, unprefixed

SERVE = "serve"  # the last question, where the model gains rows after its test


def with_step(question: Question, step: Step, release: str) -> Question:
    """A floored question, as it is asked in one of its exchanges under masks."""
    params = question.params | {"step": [step.name, step.sizes, release]}
    return replace(question, arrays=question.arrays | prefixed("step", step.arrays), params=params)


def step_of(question: Question) -> tuple[Step, str]:
    """Undo `with_step`."""
    name, sizes, release = question.params["step"]
    return Step(name, sizes, unprefixed("step", question.arrays)), release
