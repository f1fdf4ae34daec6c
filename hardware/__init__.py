"""What a GPU is and what this machine has."""
