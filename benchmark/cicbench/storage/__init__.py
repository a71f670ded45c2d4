"""What cicbench stores: its file formats, their upgrades, and writing outputs safely."""
