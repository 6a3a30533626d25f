"""A simulation on several cores: its sites and its report in forks of this process."""
