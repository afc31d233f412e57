"""The parts of tests/tools/modelcheck. Each module uses only those after it: turns, steps, state, calls."""
