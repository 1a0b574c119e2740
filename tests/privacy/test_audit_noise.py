"""The audit must catch noise that is missing, and must not accuse noise that is there."""

import pytest

from fedrec_flwr.budget import Budget
from fedrec_flwr.config import parse
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.experiments.audit.noise import noise_check
from fedrec_flwr.privacy import policy
from fedrec_flwr.system.progress import Progress


@pytest.mark.parametrize("part", [1.0, 0.1])
@pytest.mark.parametrize("trust", ["local", "shared"])
def test_the_bound_passes_epsilon_only_where_noise_is_missing(monkeypatch, trust, part):
    draw = policy.draw_noise
    monkeypatch.setattr(policy, "draw_noise", lambda *given: part * draw(*given))
    config = parse({"trust": trust, "rounds": 3})
    found = noise_check(config, generate(300, 200, 6000), (1, 3), Progress())
    assert ((found["epsilon-at-least"] > found.epsilon) == (part < 1)).all()
    whole = [Budget(epsilon, trust=trust) for epsilon in (1, 3)]
    stated = [budget.deviation(1.0, 10 if trust == "shared" else 1) for budget in whole]
    assert found["stated-noise"].tolist() == pytest.approx(stated)
    assert (found["measured-noise"] / stated).tolist() == pytest.approx([part] * 2, rel=0.1)
