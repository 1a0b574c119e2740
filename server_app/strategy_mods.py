"""The client mods of a run: the strategy's own, then the user's. They must suit each other."""

from __future__ import annotations

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.mod_names import load_mod, name_of, split_mods
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.registry import model_class, with_defaults
from fedrec_flwr.system.plugins import anchored
from server_app.strategy_settings import with_wrapped

# Without it, the wrapper's noise would be scaled to a bound that no client keeps.
_MOD_OF_WRAPPER = {
    flower.DifferentialPrivacyClientSideFixedClipping: "fixedclipping_mod",
    flower.DifferentialPrivacyClientSideAdaptiveClipping: "adaptiveclipping_mod",
}
_CENTRAL_NOISE = (
    *_MOD_OF_WRAPPER,
    flower.DifferentialPrivacyServerSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
)
_ADDED_BY = {"scaffold_mod": "control variate", "adaptiveclipping_mod": "norm_bit"}


def with_mods(config: RunConfig, strategy: Strategy) -> RunConfig:
    """The configuration with every mod that its clients will run."""
    if not with_defaults(config).rounds:
        if config.mods:
            raise FedrecError("mods would have no effect: this run has no FedAvg round.")
        return config
    parts = list(with_wrapped(strategy))
    own = [name_of(mod) for part in parts for mod in getattr(part, "mods", ())]
    if None in own:
        raise FedrecError("A strategy's mods must be names, or functions at the top of a module.")
    given = [_short(name) or anchored(name) for name in split_mods(config.mods)]
    names = [*(anchored(n) for n in own if n and anchored(n) not in given), *given]
    loaded = [load_mod(name) for name in names]
    for kind, name in _MOD_OF_WRAPPER.items():
        if any(isinstance(part, kind) for part in parts) and load_mod(name) not in loaded:
            raise FedrecError(f"{kind.__name__} relies on its clients to clip; set mods={name}.")
    central = [part for part in parts if isinstance(part, _CENTRAL_NOISE)]
    if central and "scaffold_mod" in names:
        raise FedrecError(f"The noise of {type(central[0]).__name__} would miss SCAFFOLD's c.")
    if names:
        _check_noise(config, names)
    return config.changed(mods=", ".join(names) or None)


def _short(name: str) -> str | None:
    """A built-in mod goes by one name, however it is written."""
    own = name_of(load_mod(name))
    return own if own and ":" not in own else None


def _check_noise(config: RunConfig, names: list[str]) -> None:
    setting = (
        "epsilon" if config.budget else "coordinate-epsilon" if config.coordinate_epsilon else ""
    )
    for name in names if setting else ():
        if name in _ADDED_BY:
            raise FedrecError(
                f"{setting} cannot go with {name}: the noise covers a client's weights, and not "
                f"its {_ADDED_BY[name]}."
            )
    if config.budget and model_class(config).bounds_users:
        raise FedrecError(
            f"mods: under epsilon, model={config.model} bounds each user's part itself, which a "
            "mod could undo. Choose a model whose whole update is clipped, such as bpr."
        )
