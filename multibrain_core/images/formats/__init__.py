"""One adapter for each format of image: from a path and `ReadOptions` to an `Image`."""
