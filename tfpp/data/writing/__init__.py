"""Writers, the output of `tfpp run`, and the job that makes a prepared folder. Start at job.py."""
