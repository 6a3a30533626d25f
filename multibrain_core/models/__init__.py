"""What a method returns, and the linear models that most methods share."""
