"""Loss functions. Each returns a mean; solvers attach the count."""
