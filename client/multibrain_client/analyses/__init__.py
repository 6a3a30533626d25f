"""What each analysis has a site do for itself: a module with `take(step, state, folder)`."""
