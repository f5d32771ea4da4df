"""`replay`: checking a stored run, or a paper's archive of runs."""
