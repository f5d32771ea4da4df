"""From the text of a reply to an answer."""
