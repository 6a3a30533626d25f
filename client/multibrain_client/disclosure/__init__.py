"""The rules on what may leave a site. docs/privacy.md states them."""
