"""How well the methods do on generated cohorts, whose truth is known."""
