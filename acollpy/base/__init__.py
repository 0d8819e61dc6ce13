"""What the operating system says, and text as people write it."""
