"""What a RUN says of itself."""

import msgspec
import torch

from cicbench.evaluation.declaration import Declaration
from cicbench.evaluation.history import Units
from cicbench.io.parsing import convert
from cicbench.models.checkpoint import Checkpoint
from cicbench.models.decoders.lstm import Gates
from cicbench.training.choice import Choice
from cicbench.training.setup import Setup


def declare(setup: Setup, choice: Choice, name: str | None) -> Declaration:
    """All that decides the weights. Runs that differ only in `seed` are seeds of one entry."""
    features, learner = setup.features.manifest, choice.learner
    fields = {
        "name": name or choice.entry_name,
        "seed": setup.seed,
        "notes": f"Trained by cicbench on {setup.bench.name}.",
        "encoder": features.encoder,
        "images": features.images,
        "from_scratch": True,
        "decoding": "greedy",
        "task_identity": True,
        "old_data": learner.keeps_old_data,
        "role": "check" if setup.overfit else learner.role,
        "fingerprint": setup.bench.fingerprint,
        "settings": choice.declared(setup.precision, features.views) | {"overfit": setup.overfit},
    }
    return convert(fields, Declaration, "The run's declaration")


def with_sizes(declaration: Declaration, last: Checkpoint) -> Declaration:
    gates = [sum(map(len, task_gates)) for task_gates in last.gates.values()]
    return msgspec.structs.replace(
        declaration,
        parameters=sum(weights.numel() for weights in last.model.parameters()) + sum(gates),
        parameters_per_task=max(gates, default=0),
    )


def use_of_units(last: Checkpoint) -> list[Units]:
    records = []
    for layer in Gates._fields:
        taken = torch.tensor(False)
        for task, gates in last.gates.items():
            used = getattr(gates, layer).cpu() > 0.5
            records.append(
                Units(task, layer, len(used), int(used.sum()), int((used & ~taken).sum()))
            )
            taken = taken | used
    return records
