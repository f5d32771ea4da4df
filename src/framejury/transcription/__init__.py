"""Making transcripts: the speech in a video, or the text on its slides."""
