"""The experiments of the two papers, and those of our presets."""

from dataclasses import dataclass, field

from pyg_kge.recipes.registry import BUILT_IN

THREE = (0, 1, 2)
EQ_13 = {"loop_bias": False, "gates": False}
PAPER_EQUATIONS = {"loop_bias": False, "shortcut": False, "normalize": False}
PAPER_PENALTY = {"regularization": 0.1, "output_penalty": 0.0}
SHORTENED = {"hidden_channels": 64, "epochs": 24, "batch_size": 128, "lr": 0.015}
# Without neighbours, masking the source would only lose queries.
ALONE = {"ablation": "w/o-allN", "source_noise": [0, 0, 0]}
ABLATIONS = (None, "w/o-allN", "w/o-234N", "w/o-Q", "w/o-R")
# Published test MRR, Hits@1, Hits@3 and Hits@10.
COPE = {
    "nations": (0.835, 0.754, None, 1.0),
    "codex-s": (0.446, 0.350, None, 0.631),
    "codex-m": (0.326, 0.251, None, 0.466),
}
COPE_NARROW = {
    20: (0.351, 0.242, None, 0.573),
    40: (0.380, 0.270, None, 0.591),
    60: (0.407, 0.302, None, 0.611),
}
RIQ = {
    "wn18rr": (0.496, 0.457, 0.509, 0.572),
    "fb15k-237": (0.346, 0.257, 0.378, 0.524),
    "codex-m": (0.339, 0.262, 0.368, 0.484),
    "codex-l": (0.313, 0.242, 0.340, 0.448),
}
NBFNET = {"wn18rr": (0.551,), "fb15k-237": (0.415,)}
HOP_SETTINGS = ([10, 25, 60], [30, 100, 250], [50, 150, 500], [80, 200, 750])


@dataclass
class Experiment:
    """A row of a table. A blend names the ``parts`` whose runs it combines."""

    table: str
    graph: str
    label: str
    model: str
    preset: str = "default"
    settings: dict = field(default_factory=dict)
    seeds: tuple = THREE
    published: tuple | None = None
    parts: tuple = ()

    @property
    def name(self):
        slug = "-".join("".join(c if c.isalnum() else " " for c in self.label.lower()).split())
        return f"{self.table}/{self.graph}/{slug}"


def _cope():
    for graph, published in COPE.items():
        seeds = (0,) if graph == "codex-m" else THREE
        yield Experiment(
            "cope",
            graph,
            "Eq. 13, paper",
            "cope",
            "paper",
            {},
            THREE if graph == "nations" else (0,),
            published,
        )
        yield Experiment("cope", graph, "Eq. 13, best", "cope", "best", EQ_13)
        yield Experiment("cope", graph, "extended, default", "cope", seeds=seeds)
        yield Experiment("cope", graph, "extended, best", "cope", "best")
    yield Experiment("cope", "wn18rr", "extended, best", "cope", "best", seeds=(0,))
    for width, published in COPE_NARROW.items():
        settings = EQ_13 | {
            "hidden_channels": width,
            "lr": 0.015,
            "dropout": 0,
            "regularization": width / 800,
            "epochs": 50,
        }
        yield Experiment(
            "narrow", "codex-s", f"Eq. 13, d {width}", "cope", "default", settings, THREE, published
        )
    yield Experiment("variants", "codex-s", "CoEE", "coee", "paper")
    yield Experiment("variants", "codex-m", "CoEE", "coee", "paper", seeds=(0,))
    for variant in "ACM":
        yield Experiment(
            "variants", "codex-s", f"CoPE-{variant}", "cope", "paper", {"variant": variant}, (0,)
        )


def _riq_kgc():
    yield Experiment("riq", "umls", "extended, default", "riq-kgc")
    for graph in ("codex-s", "wn18rr"):
        yield Experiment("riq", graph, "extended, default", "riq-kgc", seeds=(0,))
    yield Experiment("riq", "wn18rr", "extended, no neighbours", "riq-kgc", "default", ALONE, (0,))
    for graph in ("codex-s", "codex-m", "fb15k-237", "wn18rr"):
        published = RIQ.get(graph)
        yield Experiment("riq", graph, "extended, best", "riq-kgc", "best", {}, (0,), published)
    for ablation in ABLATIONS:
        settings = PAPER_EQUATIONS | PAPER_PENALTY | SHORTENED | {"ablation": ablation}
        label = ablation or "full"
        yield Experiment("ablations", "wn18rr-part", label, "riq-kgc", "default", settings, (0,))
    for graph, published in RIQ.items():
        for preset in ("paper", "best"):  # On a GPU, both are the paper's size.
            yield Experiment("riq-paper", graph, preset, "riq-kgc", preset, {}, (0,), published)
        studies = {ablation: {"ablation": ablation} for ablation in ABLATIONS[1:]}
        studies |= {
            f"{count} neighbours": {"num_neighbors": count} for count in (10, 20, 30, 40, 50)
        }
        studies |= {
            f"hop setting {i}": {"hop_sizes": sizes} for i, sizes in enumerate(HOP_SETTINGS, 1)
        }
        for label, settings in studies.items():
            yield Experiment("riq-studies", graph, label, "riq-kgc", "paper", settings, (0,))


def _classic_and_blends():
    for name, label in (("transe", "TransE"), ("distmult", "DistMult"), ("rotate", "RotatE")):
        yield Experiment("classic", "codex-s", label, name)
    yield Experiment(
        "classic", "codex-s", "ComplEx, float32", "complex", settings={"precision": "float32"}
    )
    for graph in ("codex-s", "codex-m", "fb15k-237", "wn18rr"):
        yield Experiment(
            "classic", graph, "ComplEx", "complex", seeds=(0,) if graph == "wn18rr" else THREE
        )
        seeds = THREE if graph == "codex-s" else (0,)
        if graph != "wn18rr":
            yield Experiment("classic", graph, "ComplEx, best", "complex", "best", seeds=seeds)
        if graph not in COPE:
            yield Experiment("cope", graph, "extended, default", "cope", seeds=seeds)
        yield Experiment("paths", graph, "paths", "paths", seeds=seeds)
        yield Experiment("paths", graph, "paths, best", "paths", "best", seeds=seeds)
        for preset, suffix in (("default", ""), ("best", "-best")):
            yield Experiment(
                "pathnet", graph, preset, "pathnet", preset, {}, (0,), NBFNET.get(graph)
            )
            parts = (
                f"cope/{graph}/extended-{preset}"
                if graph == "wn18rr"
                else f"classic/{graph}/complex{suffix}",
                f"paths/{graph}/paths{suffix}",
                f"pathnet/{graph}/{preset}",
            )
            yield Experiment(
                "blend", graph, f"blend{suffix}", "blend", preset, seeds=(0,), parts=parts
            )


def _untuned():
    for graph in ("example", "kinships", "genes"):
        for name in (recipe.name for recipe in BUILT_IN):
            yield Experiment("untuned", graph, name, name, seeds=(0,))
        parts = tuple(f"untuned/{graph}/{name}" for name in ("complex", "paths", "pathnet"))
        yield Experiment("untuned", graph, "blend", "blend", seeds=(0,), parts=parts)


EXPERIMENTS = {
    one.name: one for group in (_cope, _riq_kgc, _classic_and_blends, _untuned) for one in group()
}
