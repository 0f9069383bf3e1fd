"""An array as an image: its axes, range, mask and colour, and filters."""
