"""From a submission to a result, and from images to captions."""
