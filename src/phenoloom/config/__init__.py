"""Every setting of a study, declared once, and the presets."""
