"""DVC pointers and remotes, without DVC."""
