"""HTML pages that need no server and no network. They read only what a run has stored."""
