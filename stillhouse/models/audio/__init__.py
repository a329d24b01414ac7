"""The parts that the audio networks share. Waveforms are [B, C, T]."""
