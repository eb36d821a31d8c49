"""From the tables that people bring to checked units."""
