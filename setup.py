import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "stillhouse/__init__.py").read_text())[0]

EXTRAS = {
    "vision": [
        "accelerate>=1.10,<2",
        "av>=18",
        "diffusers>=0.43,<1",
        "ftfy>=6.3.1,<7",
        "huggingface-hub>=1.32,<3",
        "peft>=0.18,<1",
        "pyarrow>=18",
        "torchsde>=0.2.6,<1",  # for Stable Audio's scheduler
        "transformers>=5.4,<6",
    ],
    "audio": [
        "av>=18",
        "huggingface-hub>=1.32,<3",
        "iso639-lang>=2.6,<3",
        "jiwer>=3,<5",
        "julius>=0.2.7,<1",
        "peft>=0.18,<1",
        "pystoi>=0.4,<1",
        "soundfile>=0.14,<1",
        "soxr>=0.4,<2",
        "transformers>=5.4,<6",
    ],
    "visqol": ["visqol-python>=3.8,<4"],  # apart, since its libsvm needs a C++ compiler
    "higgs": ["torchaudio>=2.11"],  # apart, since its build must suit torch's
    "fid": ["torch-fidelity>=0.4,<1"],  # apart, since its torchvision's build must suit torch's
    "wandb": ["wandb>=0.19,<1"],
    "dev": [
        "hypothesis>=6",
        "import-linter>=2",
        "mypy>=1.15",
        "playwright>=1.50",
        "prdc>=0.2",
        "psutil>=5",
        "pytest>=8",
        "pytest-xdist>=3",
        "ruff>=0.11",
        "setuptools>=70.1",  # a test builds the wheel with it, offline
        "torchmetrics>=1.6",
        "types-PyYAML",
        "webdataset>=1",
    ],
}
APART = {"dev", "fid", "higgs"}
EXTRAS["all"] = sorted({need for name in EXTRAS.keys() - APART for need in EXTRAS[name]})

setup(
    name="stillhouse",
    version=VERSION,
    description="Train, fine-tune and distil generative models with Dora and Hydra",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["stillhouse", "stillhouse.*"]),
    package_data={"stillhouse": ["py.typed", "config/**/*.yaml", "reports/templates/*"]},
    install_requires=[
        "dadaptation>=3.2,<4",
        "dora-search>=0.1.13,<0.1.14",  # launch/dora_patches.py replaces some of its internals
        "einops>=0.8,<1",
        "flashy>=0.0.2,<0.1",
        "hydra-core>=1.3.2,<1.4",
        "jinja2>=3.1,<4",
        "numpy>=1.26,<3",
        "omegaconf>=2.3,<2.4",
        "pillow>=11.3",
        "pydantic>=2.12,<3",
        "pyyaml>=6,<7",
        "rich>=13",
        "safetensors>=0.8,<1",
        "scikit-learn>=1.5,<2",
        "submitit>=1.5.4,<2",
        "tensorboard>=2.17,<3",
        "torch>=2.11,<3",
        "treetable>=0.2.5,<1",
        "typer>=0.19,<1",
    ],
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["stillhouse = stillhouse.cli:main"]},
)
