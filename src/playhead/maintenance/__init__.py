"""Looking after a store: pruning, forgetting, verifying, auditing and migrating."""
