"""Ganesan and Vellaiyan (2025): a federated DNN with pseudo-interactions and local noise."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.experiments.papers.paper import POPULARITY, Figures, Paper, by_cutoff, figures
from fedrec_flwr.reports import content, curves
from fedrec_flwr.reports.content import Block, Cell, Level, Lines, Series, Spread
from fedrec_flwr.reports.wording import metric_name

EPSILONS = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0)
PSEUDO_RATIOS = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0)

# The figures that the paper publishes.
_METRICS = ("hit-ratio", "ndcg", "precision", "recall")
_TABLE_2 = {
    "ml-100k": [
        (0.0732, 0.1543, 0.1212, 0.0911),
        (0.0889, 0.1712, 0.1631, 0.1290),
        (0.1121, 0.1933, 0.1856, 0.1598),
    ],
    "ml-1m": [
        (0.0715, 0.0213, 0.0325, 0.0500),
        (0.0758, 0.0479, 0.0680, 0.0732),
        (0.0842, 0.0892, 0.0708, 0.0917),
    ],
}
_AT_20 = ("ndcg@20", "precision@20", "recall@20")
_TABLE_3 = {  # FedRKG, FedDeepFM, FedGCN
    "ml-100k": [(0.1578, 0.1270, 0.1112), (0.1644, 0.1342, 0.1263), (0.1801, 0.1671, 0.1352)],
    "ml-1m": [(0.0570, 0.0352, 0.0572), (0.0641, 0.0407, 0.0655), (0.0810, 0.0582, 0.0726)],
}
_TABLE_4 = {  # at each of EPSILONS
    ("ml-100k", "mae", "DP"): (2.899, 2.812, 2.439, 1.989, 1.432, 1.274),
    ("ml-100k", "mae", "LDP"): (1.801, 1.375, 1.241, 0.890, 0.524, 0.312),
    ("ml-100k", "rmse", "DP"): (2.741, 2.160, 1.894, 1.743, 1.651, 0.986),
    ("ml-100k", "rmse", "LDP"): (1.532, 0.802, 0.757, 0.590, 0.393, 0.256),
    ("ml-1m", "mae", "DP"): (2.283, 2.121, 2.377, 1.914, 0.899, 0.590),
    ("ml-1m", "mae", "LDP"): (1.830, 1.482, 0.501, 0.233, 0.191, 0.128),
    ("ml-1m", "rmse", "DP"): (2.155, 2.131, 1.104, 1.753, 1.597, 1.189),
    ("ml-1m", "rmse", "LDP"): (1.212, 1.097, 0.961, 0.895, 0.629, 0.531),
}
_PER_COORDINATE, _LOCAL, _SHARED = "paper-dnn per coordinate", "dnn local", "dnn shared"
_NOISES = {_PER_COORDINATE: content.BLUE, _LOCAL: content.PINK, _SHARED: content.GREEN}


def _noised(noise: str, epsilon: float) -> str:
    return f"{noise}, ε={epsilon:g}"


def _filled(ratio: float) -> str:
    return f"paper-dnn, pseudo-ratio={ratio:g}"


class Ganesan(Paper):
    """Tables 2 to 4, and figures 4 to 10."""

    name = "ganesan"
    title = "Ganesan and Vellaiyan (2025)"
    source = (
        "T. Ganesan and P. Vellaiyan, FedDNN-LDP: Privacy-Preserving Federated Recommender System "
        "Using Deep Neural Network and Local Differential Privacy, JATIT 103(18), 2025."
    )
    model = "paper-dnn"
    test_fraction = 0.25

    @property
    def published_on(self) -> str:
        return "ml-1m" if self.dataset.name == "ml-1m" else "ml-100k"

    @property
    def published(self) -> Figures:
        return by_cutoff(_METRICS, _TABLE_2[self.published_on])

    @property
    def _rated(self) -> bool:
        return self.dataset.interactions.rating is not None

    def runs(self) -> dict[str, RunConfig]:
        models = self.model, "fedrkg", "deepfm", "paper-gcn", "dnn"
        runs = {model: self.config(model) for model in models}
        for epsilon in EPSILONS if self._rated else ():
            budget = {"epsilon": epsilon, "mechanism": "laplace"}
            configs = (
                self.config(self.model, coordinate_epsilon=epsilon),
                self.config("dnn", trust="local", **budget),
                self.config("dnn", trust="shared", **budget),
            )
            runs |= {_noised(n, epsilon): c for n, c in zip(_NOISES, configs, strict=True)}
        return runs | {_filled(r): self.config(self.model, pseudo_ratio=r) for r in PSEUDO_RATIOS}

    def blocks(self) -> list[Block]:
        note = (
            "Our hit ratio is the share of users with a test item in their list, which cannot lie "
            f"below precision as the published one does. {self._noise_text()}"
        )
        return [
            *self.cutoff_blocks(2, _METRICS, note),
            *self._baselines(),
            *(self._errors() if self._rated else []),
            *self._losses(),
            *self._pseudo_sweep(),
        ]

    def _noise_text(self) -> str:
        result = self.results.get(self.model)
        noise = result.first.get("coordinate-noise") if result else None
        ours = f"; ours has coordinate-epsilon={noise['coordinate-epsilon']:g}" if noise else ""
        return f"The paper names no epsilon for this table{ours}."

    def _baselines(self) -> list[Block]:
        rkg, deepfm, gcn = (figures(_AT_20, *row) for row in _TABLE_3[self.published_on])
        rows: dict[str, tuple[str, Figures]] = {
            "FedRKG (fedrkg)": ("fedrkg", rkg),
            "FedDeepFM (deepfm)": ("deepfm", deepfm),
            "FedGCN (paper-gcn)": ("paper-gcn", gcn),
            "FedDNN-LDP (paper-dnn)": (self.model, self.published),
            "dnn": ("dnn", {}),
            POPULARITY: (POPULARITY, {}),
        }
        cells = [(label, *self.beside(*row, _AT_20)) for label, row in rows.items()]
        note = (
            "fedrkg's graph is the data folder's .kg file, or else the item attributes. Only "
            "paper-dnn and fedrkg are noised. dnn and popularity are not in the paper."
        )
        columns = ("model", *self.headings(_AT_20))
        return [
            self.table("baselines", "Table 3: baselines", columns, cells, note),
            self.baseline_bars(rows),
        ]

    def _errors(self) -> list[Block]:
        note = (
            "The paper's epsilon is coordinate-epsilon: Laplace noise on each coordinate in each "
            "round, which adds up to the total shown. For dnn, epsilon is the Laplace total for "
            "one user over the whole run; each client adds all the noise (local), or its part "
            "under secure sum (shared), our counterpart of the paper's DP. Our errors are those of "
            "predicted test ratings; the paper defines its own between actual and noisy responses."
        )
        keys = ("mae", "rmse")
        tables = [self._error_table(key, note * (key == keys[-1])) for key in keys]
        return [*tables, *map(self._error_chart, keys)]

    def _error_table(self, key: str, note: str) -> Block:
        rows: list[list[Cell]] = []
        for place, epsilon in enumerate(EPSILONS):
            ours = [self.ours(_noised(noise, epsilon), key) for noise in _NOISES]
            result = self.results.get(_noised(_PER_COORDINATE, epsilon))
            total = result.spread("coordinate-noise", "total-epsilon") if result else None
            published = [_TABLE_4[self.published_on, key, kind][place] for kind in ("LDP", "DP")]
            rows.append(
                [f"{epsilon:g}", ours[0], total.mean if total else None, *ours[1:], *published]
            )
        columns = ["epsilon", _PER_COORDINATE, "its total epsilon", _LOCAL, _SHARED]
        title = f"Table 4: {metric_name(key)} by epsilon"
        floors = [f"{level.label} {level.value.mean:.4f}" for level in self._error_levels(key)]
        note = f"For scale: {'; '.join(floors)}. {note}".strip()
        return self.table(key, title, [*columns, "LDP published", "DP published"], rows, note)

    def _error_levels(self, key: str) -> list[Level]:
        known, hidden = self.rows.known.rating, self.rows.hidden.rating
        assert known is not None and hidden is not None
        errors = np.abs(hidden - np.nanmean(known, dtype=float))
        floor = np.nanmean(errors) if key == "mae" else np.nanmean(errors**2) ** 0.5
        levels = [Level("the mean rating", Spread(float(floor)))]
        if plain := self.ours("dnn", key):
            levels.append(Level("dnn without noise", plain, content.COLOURS[5]))
        return levels

    def _error_chart(self, key: str) -> Lines:
        series = [
            Series(
                noise, [(e, v) for e in EPSILONS if (v := self.ours(_noised(noise, e), key))], hue
            )
            for noise, hue in _NOISES.items()
        ]
        for kind, colour in (("LDP", content.ORANGE), ("DP", content.COLOURS[4])):
            values = map(Spread, _TABLE_4[self.published_on, key, kind])
            points = list(zip(EPSILONS, values, strict=True))
            series.append(Series(f"{kind} published", points, colour, "dashed"))
        title, levels = f"{metric_name(key)} by epsilon", self._error_levels(key)
        return Lines(title, "epsilon", series, levels, x_ticks=EPSILONS, name=f"ganesan-{key}")

    def _losses(self) -> list[Block]:
        history = self.history(self.model)
        kept = self.results[self.model].first["best-round"] if history else 0
        charts = [curves.loss_chart(history), *curves.validation_charts(history, kept)]
        names = ("loss", "validation", "validation-error")
        return [
            "Figures 8 and 9: paper-dnn by round. Our validation rows are scored by these metrics, "
            "not by the training loss.",
            *(replace(c, name=f"ganesan-{n}") for n, c in zip(names, charts, strict=False) if c),
        ]

    def _pseudo_sweep(self) -> list[Block]:
        keys = (*_AT_20, "hit-ratio@20", *(("mae", "rmse") if self._rated else ()))
        rows = [(f"{r:g}", *(self.ours(_filled(r), key) for key in keys)) for r in PSEUDO_RATIOS]
        title = "Figure 10: paper-dnn by pseudo-interactions per real one"
        note = "The paper plots an accuracy that it does not define, and its text gives no figure."
        blocks: list[Block] = [
            self.table("pseudo", title, ("pseudo-ratio", *map(metric_name, keys)), rows, note)
        ]
        for key in ("ndcg@20", "rmse"):
            if points := [(r, v) for r in PSEUDO_RATIOS if (v := self.ours(_filled(r), key))]:
                title, name = f"{metric_name(key)} by pseudo-ratio", f"ganesan-pseudo-{key[:4]}"
                series = [Series(self.model, points)]
                blocks.append(
                    Lines(title, "pseudo-ratio", series, x_ticks=PSEUDO_RATIOS, name=name)
                )
        return blocks
