"""Text: lines, the sentences and protected spans in them, and tokenizers."""
