"""PAC-Bayes certificates, their checks, and training for a tight one."""
