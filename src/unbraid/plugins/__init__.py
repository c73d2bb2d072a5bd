"""Adapters that make unbraid the parser of an inference engine. The engines load them through entry points."""
