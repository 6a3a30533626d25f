"""Rounds of messages with the sites, and the totals of their shares."""
