"""A small codec that works on spectra."""
