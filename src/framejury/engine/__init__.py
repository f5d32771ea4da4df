"""Making a run: the plan, the dry run, the runner, batch rounds and rejudge; and rewards."""
