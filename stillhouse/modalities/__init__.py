"""How each kind of sample is evaluated, previewed and written."""
