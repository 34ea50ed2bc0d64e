"""The kinds of outcome, their regressions and scores, and the folds that they stratify."""
