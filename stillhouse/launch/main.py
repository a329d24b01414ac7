"""The entry point that Dora is given in place of its `hydra_main`.

That one prints tracebacks for typos, accepts any `+key`, gives one config several signatures, and
after a failed comparison computes every later signature wrongly.
"""

import os
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from dora import XP
from dora.conf import DoraConfig, SlurmConfig
from dora.main import DecoratedMain
from omegaconf import OmegaConf

from ..base import files
from ..base.schema import plain
from ..config.compose import EXECUTION_KEYS, Composed, compose
from ..config.literals import literal, literal_setting
from ..config.overrides import GROUPS, written
from . import cluster
from .children import stop_with_launcher
from .processes import exit_on_failure
from .run import launch

_ONE_OFF = ("execute_only", "allow_changes")


class Main(DecoratedMain):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(launch, DoraConfig(dir=files.outputs_dir(), exclude=list(EXECUTION_KEYS)))
        self.name = self.package = "stillhouse"
        self.main_module, self._full_name = "train", "stillhouse.train.main"

    def __call__(self) -> None:
        stop_with_launcher()
        with exit_on_failure():
            launch(self, self._get_argv())

    def get_xp(self, argv: Sequence[str]) -> XP:
        return self.xp_of(compose(argv))

    def xp_of(self, run: Composed) -> XP:
        argv = [f"{key}={text}" for key, text in run.overrides.items()]
        cfg = OmegaConf.create(literal(plain(run.cfg)))
        return XP(self.dora, cfg, argv, list(run.delta.items()))

    def init_xp(self, xp: XP) -> XP:
        """Keep the arguments for `dora run -f SIG`, less those that are meant for one call."""
        xp.folder.mkdir(parents=True, exist_ok=True)
        argv = [argument for argument in xp.argv if argument.partition("=")[0] not in _ONE_OFF]
        files.write_json(xp._argv_cache, argv)
        return xp

    def value_to_argv(self, arg: Any) -> list[str]:
        if isinstance(arg, str | os.PathLike):
            return [os.fspath(arg)]
        if isinstance(arg, dict):
            return [
                f"{k}={v if k in GROUPS else written(literal_setting(k, v))}"
                for k, v in arg.items()
            ]
        return [argument for part in arg for argument in self.value_to_argv(part)]

    def get_name_parts(self, xp: XP) -> OrderedDict[str, Any]:
        return OrderedDict(xp.delta)

    def get_slurm_config(self) -> SlurmConfig:
        return cluster.read_cluster()
