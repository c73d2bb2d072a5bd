"""What every server does with one output: endings, the tool policy, and problems in the log."""
