"""Reading captions from users' files and Python values, in any supported layout."""
