"""Survival and incidence for subjects and groups, and the accuracy of those predictions."""
