"""People's judgement between two systems' captions, as in the paper's human study."""
