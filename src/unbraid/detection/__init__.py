"""Know a model's format from its chat template."""
