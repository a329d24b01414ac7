"""The audio tokenizer of Higgs Audio v2."""
