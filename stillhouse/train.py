"""Dora's entry point: `dora run solver=dmd`."""

from .launch import dora_patches
from .launch.main import Main

dora_patches.install()
main = Main()

if __name__ == "__main__":
    main()
