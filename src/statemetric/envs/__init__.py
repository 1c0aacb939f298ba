"""The papers' worlds, and any finite model, as Gymnasium environments."""
