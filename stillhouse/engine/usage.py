"""Which parameters of a sharded module this rank's loss has reached."""

from functools import partial
from typing import Any, cast

from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor


class ShardedUsage:
    """Watches the gathered parameters, as FSDP gives even unused shards a gradient of zeros."""

    def __init__(self, module: nn.Module) -> None:
        self.used: set[str] = set()
        self._watched: set[str] = set()
        for path, block in module.named_modules():
            if isinstance(block, FSDPModule):  # whose own hook, which gathers, comes first
                cast(nn.Module, block).register_forward_pre_hook(partial(self._watch, path))

    def _watch(self, path: str, block: nn.Module, inputs: Any) -> None:
        for name, parameter in block.named_parameters(path):
            gathered = parameter.requires_grad and not isinstance(parameter, DTensor)
            if gathered and name not in self._watched:
                self._watched.add(name)
                parameter.register_hook(partial(self._note, name))

    def _note(self, name: str, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.used.add(name)
