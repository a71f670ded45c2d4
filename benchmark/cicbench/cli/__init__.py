"""One thin command a file: parse, call one library function, print."""
