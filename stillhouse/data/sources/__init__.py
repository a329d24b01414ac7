"""Finding a user's pictures, clips or recordings, with their captions and their splits."""
