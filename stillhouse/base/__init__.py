"""What every layer needs: errors, schemas, safe file writes and randomness."""
