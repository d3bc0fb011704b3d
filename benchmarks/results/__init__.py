"""From the curves in results/ to the tables, verdicts and figures of docs/results.md."""
