"""The host's side of tests/guest/run: make an image, build hpcd for it, boot it."""
