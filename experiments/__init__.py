"""The paper's claims, put to the test. docs/results.md has the answers."""
