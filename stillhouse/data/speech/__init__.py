"""Utterances with their texts: from users' files to shards of tokens, and on to packs."""
