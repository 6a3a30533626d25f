"""The coordinator's side of the linear model of every feature on a study's terms."""
