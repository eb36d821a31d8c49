"""From bytes to checked columns."""
