"""Coverage-guided fuzzing of the parser. `fuzz/run --help` starts it; only `fuzz.worker` needs atheris."""
