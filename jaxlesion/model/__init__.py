"""The fitted model: it predicts, and is saved, loaded and exported."""
