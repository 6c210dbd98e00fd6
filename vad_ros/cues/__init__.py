"""The sources of speech evidence: mouth motion, body motion and audio."""

__all__ = ['base', 'body', 'mouth', 'registry', 'voice']
