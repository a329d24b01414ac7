"""EnCodec's SEANet codec."""
