"""One algorithm to a file. Solvers share functions and parts, never a parent class."""
