"""The scores and samples of each family, which its solvers share."""
