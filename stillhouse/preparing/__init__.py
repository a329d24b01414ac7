"""Turns users' files, or a teacher's outputs, into stored data that a run trains on."""
