"""The papers' diagnostics. `geometry` measures features, `probes` measures models, and `charts` draws both."""
