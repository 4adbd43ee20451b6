"""Replay records with edits that exist only in memory."""
