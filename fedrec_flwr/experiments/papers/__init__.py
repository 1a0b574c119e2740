"""The two papers: what they publish, the runs that redo it, and the tables that show both."""
