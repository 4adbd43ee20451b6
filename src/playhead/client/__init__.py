"""An HTTP client for the official SDKs that records in the application's own process."""
