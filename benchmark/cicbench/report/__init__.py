"""Tables, figures and the citation for a paper."""
