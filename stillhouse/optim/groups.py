"""Sorting a model's parameters into optimizer groups."""

from typing import Any

from torch import nn

from ..base.errors import UserError

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)


def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Optimizer groups that hold each trainable parameter once, however many modules share it.

    First the ordinary ones, then those of each module with a `make_optim_group()`, then biases
    and norms, which get no weight decay. A module's group that sets `weight_decay` keeps all its
    parameters; otherwise its biases and norms split off too, with its other settings.
    """
    claimed: dict[nn.Parameter, str] = {}
    own_groups = []
    for name, module in model.named_modules():
        make_group = getattr(module, "make_optim_group", None)
        if make_group is None:
            continue
        group = dict(make_group())
        group["params"] = list(dict.fromkeys(group["params"]))
        for parameter in group["params"]:
            if parameter in claimed:
                raise UserError(
                    f"The optimizer groups of {claimed[parameter]!r} and {name!r} share a "
                    "parameter; groups must be disjoint."
                )
            claimed[parameter] = name
        own_groups.append(group)

    exempt = {
        parameter
        for module in model.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.ndim < 2 or name == "bias" or isinstance(module, _NORMS)
    }
    decayed, undecayed = [], []
    for group in [{"params": [p for p in model.parameters() if p not in claimed]}, *own_groups]:
        trained = [p for p in group["params"] if p.requires_grad]
        spared = set() if "weight_decay" in group else exempt
        decayed.append(group | {"params": [p for p in trained if p not in spared]})
        undecayed.append(
            group | {"params": [p for p in trained if p in spared], "weight_decay": 0.0}
        )
    return [group for group in decayed + undecayed if group["params"]]
