"""From users' files, or a teacher, to stored data that a run trains on."""
