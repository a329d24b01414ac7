"""From a command line to a running experiment: Hydra, Dora, processes and SLURM."""
