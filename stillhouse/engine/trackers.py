"""Where metrics go: metrics.jsonl, TensorBoard and wandb. Only rank 0 opens them."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from ..base import files
from ..base.layout import METRICS


class Tracker(Protocol):
    def open(self, step: int) -> None:
        """Start logging after `step`, dropping what an interrupted attempt logged beyond it."""

    def log(self, stage: str, metrics: Mapping[str, float], step: int) -> None: ...

    def flush(self) -> None:
        """Flush the log. Called before each save, so that it is never behind a checkpoint."""

    def close(self) -> None: ...


class JsonLines:
    def __init__(self, run: Path) -> None:
        self.path = run / METRICS

    def open(self, step: int) -> None:
        lines = self.path.read_text("utf-8", "replace").splitlines() if self.path.exists() else []
        files.write_text(self.path, "".join(f"{line}\n" for line in lines if _step(line) <= step))

    def log(self, stage: str, metrics: Mapping[str, float], step: int) -> None:
        if stage == "update":
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(files.finite({"step": step, **metrics})) + "\n")

    def flush(self) -> None:
        files.sync(self.path)

    def close(self) -> None:
        pass


def _step(line: str) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return float("inf")  # cut short by a kill


class TensorBoard:
    """Writes TensorBoard events directly: SummaryWriter's thread can hang on a full disk."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "tensorboard"

    def open(self, step: int) -> None:
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._writer = RecordWriter(path.open("wb", buffering=0))
        self._write(file_version="brain.Event:2")
        self._write(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def log(self, stage: str, metrics: Mapping[str, float], step: int) -> None:
        values = [{"tag": f"{stage}/{k}", "simple_value": v} for k, v in metrics.items()]
        self._write(step=step, summary={"value": values})

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


class Wandb:
    """Calls wandb directly: Flashy's logger fails offline."""

    def __init__(self, run: Path, **settings: Any) -> None:
        self.run, self.settings = run, settings

    def open(self, step: int) -> None:
        import wandb

        self._run = wandb.init(dir=self.run, id=self.run.name, resume="allow", **self.settings)
        # wandb drops rows whose own step goes back, as ours does after a resume.
        self._run.define_metric("*", step_metric="step")

    def log(self, stage: str, metrics: Mapping[str, float], step: int) -> None:
        self._run.log({"step": step} | {f"{stage}/{k}": v for k, v in metrics.items()})

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._run.finish()
