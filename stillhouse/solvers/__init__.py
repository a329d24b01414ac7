"""The training algorithms, one to a file. They share functions and parts, never a parent class."""
