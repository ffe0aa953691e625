"""Programs that kill real processes in mid-run, and then audit what was paid."""
