"""`stillhouse job`: runs a workload's description as a Dora run."""

import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from ..base import files, reading
from ..base.errors import UserError
from ..config.compose import compose
from ..config.denoiser_schema import DenoiserRun
from ..config.job_fields import PATHS, read_job
from ..config.jobs import job_overrides
from ..data.prompts import read_prompts
from ..engine.display import logging_to

logger = logging.getLogger(__name__)


def run_job(path: Path, dry_run: bool, slurm: bool, output_dir: Path | None) -> None:
    """Run a job by replacing this process with Dora, or on a dry run, print Dora's command."""
    env = {"STILLHOUSE_DIR": str(output_dir.expanduser().absolute())} if output_dir else {}
    os.environ.update(env)
    with logging_to(None):
        job = read_job(_read(path.expanduser()))
        overrides = job_overrides(job)
        cfg = compose(overrides).cfg
        assert isinstance(cfg, DenoiserRun)
        if cfg.generate.prompts_file and not dry_run:  # now, and not after a wait in the queue
            read_prompts(Path(cfg.generate.prompts_file).expanduser())
        if job.data_path and not Path(job.data_path).expanduser().exists():
            if not dry_run:
                raise UserError(f"data_path={job.data_path} does not exist.")
            logger.warning("data_path=%s does not exist here.", job.data_path)
    if slurm:
        command = ["launch", "--gpus", str(job.num_gpus), *overrides]
    else:
        ranks = ["-d", "--ddp_workers", str(job.num_gpus)] * (job.num_gpus > 1)
        command = ["run", *ranks, *overrides]
    if not dry_run:
        os.execv(sys.executable, [sys.executable, "-m", "dora", "-P", "stillhouse", *command])
    print(
        *(f"{name}={shlex.quote(value)}" for name, value in env.items()),
        shlex.join(["dora", *command]),
    )
    if not (Path("stillhouse/train.py").exists() or os.environ.get("DORA_PACKAGE")):
        print("Outside the checkout, first: export DORA_PACKAGE=stillhouse", file=sys.stderr)


def _read(path: Path) -> Any:
    """Read a job's file. A relative path that is not in the working folder may be beside it."""
    if path.suffix.lower() not in (".json", *files.YAML_SUFFIXES):
        raise UserError(f"A job's file must end in .json or .yaml, which {path} does not.")
    parse = reading.parse_json if path.suffix.lower() == ".json" else reading.parse_yaml
    job = parse(reading.read_text(path), path)
    if not isinstance(job, dict):
        raise UserError(f"{path} must hold a section of keys, such as workload_type.")
    for key in PATHS:
        name = job.get(key)
        if isinstance(name, str) and (name := name.strip()) and not os.path.exists(name):  # noqa: PTH110
            job[key] = str(path.parent / name) if os.path.exists(path.parent / name) else name  # noqa: PTH110
    return job
