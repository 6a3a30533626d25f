"""All that can depend on a clinical value under protected release."""
