"""The process that runs one sample of a trial. It is in the image for `--shell` trials."""
