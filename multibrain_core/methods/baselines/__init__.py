"""The methods that others are judged against."""
