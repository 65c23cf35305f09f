"""The graph's nodes. Each takes a session and returns an update; none decides where the run goes next."""
