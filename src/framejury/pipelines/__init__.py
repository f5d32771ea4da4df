"""The papers' pipelines: curating captions, and generating baselines."""
